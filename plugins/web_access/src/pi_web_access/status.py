"""The output of the `/web` command."""

import shutil
from pathlib import Path

from pi import Context
from pi.utils import format_table, strip_url_credentials, truncate_text
from pi_web_access import store
from pi_web_access.search.engine import create_services
from pi_web_access.search.service import Service
from pi_web_access.settings import MB, get_web_settings
from pi_web_access.subprocesses import PROGRAM_PURPOSES

MAX_LISTED_RESULTS = 20


async def format_status(ctx: Context) -> str:
    settings = get_web_settings(ctx)
    services = await create_services(ctx)
    result_paths = store.list_results(ctx)
    search_title = f"Search: {settings.provider}"
    if settings.provider == "auto":
        search_title += f" ({', '.join(services if settings.providers is None else settings.providers)})"
    used_mb = sum(path.stat().st_size for path in result_paths) / MB
    sections: dict[str, list[tuple[str, ...]]] = {
        search_title: [(name, _describe_readiness(service)) for name, service in services.items()],
        "Optional programs": [
            (name, "found" if shutil.which(name) else "missing", f"for {purpose}")
            for name, purpose in PROGRAM_PURPOSES.items()
        ],
        f"Stored results: {len(result_paths)}, {used_mb:.1f} of {settings.store_max_mb:g} MB": [
            _summarize_result(path) for path in result_paths[-MAX_LISTED_RESULTS:]
        ],
    }
    return ctx.mask("\n\n".join(f"{title}\n{format_table(rows)}".rstrip() for title, rows in sections.items()))


def _describe_readiness(service: Service) -> str:
    if service.missing_configuration:
        return f"not ready: {service.missing_configuration}"
    if service.provider.key_variable:
        return "ready, key set"
    return f"ready, at {strip_url_credentials(service.base_url)}" if service.base_url else "ready, needs no key"


def _summarize_result(path: Path) -> tuple[str, ...]:
    try:
        header = store.read_header(path)
    except ValueError:
        return path.stem, "damaged", "", ""
    return path.stem, header.tool, header.time, truncate_text(header.subject, 80)
