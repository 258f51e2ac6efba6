"""The implementation of `fetch_content`."""

from pi import Context, PiError, ToolResult
from pi.utils import truncate_text
from pi_web_access import store
from pi_web_access.calls.formatting import OutputBudget, ask_model, build_result, format_continuation_hint
from pi_web_access.calls.pages import FetchedPage, fetch_pages
from pi_web_access.document import Document, untrusted
from pi_web_access.net.client import enforce_timeout
from pi_web_access.parameters import parse_local_path
from pi_web_access.settings import get_web_settings
from pi_web_access.sources.fetcher import Cloning, fetch_document
from pi_web_access.sources.frames import FrameSelection
from pi_web_access.sources.video import fetch_local_video

MAX_IMAGES = 20


async def fetch_targets(
    targets: list[str],
    raw: bool,
    question: str | None,
    frame_selection: FrameSelection | None,
    force_clone: bool,
    ctx: Context,
) -> ToolResult:
    """Fetch and store `targets`, and return their text or, with `question`, a model's answer to it."""

    async def fetch_target(target: str) -> Document:
        path = parse_local_path(target)
        if path is None:
            cloning: Cloning = "forced" if force_clone else "within-limit"
            return await fetch_document(target, ctx, raw=raw, frame_selection=frame_selection, cloning=cloning)
        async with enforce_timeout(get_web_settings(ctx).timeout_seconds):
            return await fetch_local_video(ctx.resolve(path), frame_selection, ctx)

    pages = await fetch_pages(targets, fetch_target, ctx)
    documents = [page.document for page in pages if page.document]
    if not documents:
        raise PiError("\n".join(f"{truncate_text(page.requested_url, 200)}: {page.error}" for page in pages))
    response_id = await store.save_result("fetch_content", [page.item for page in pages], ctx)
    images = [image for document in documents for image in document.images]
    notes = [f"Only the first {MAX_IMAGES} of {len(images)} images are shown."] if len(images) > MAX_IMAGES else []
    brief = "\n".join(map(_summarize_page, pages))
    labels = [_format_label(index, page) for index, page in enumerate(pages)]
    if question:
        source_texts = [
            f"URL: {document.url}\n{_prepend_title(document, document.text)}\n{document.note}" for document in documents
        ]
        has_answer, answer = await ask_model(question, source_texts, images[:MAX_IMAGES], ctx)
        if has_answer:
            return build_result([answer, "Sources:\n" + "\n".join(labels), *notes], response_id, brief)
        notes.append(answer)
    return build_result(
        [*notes, *_format_sections(pages, labels, "".join(notes), ctx)], response_id, brief, images[:MAX_IMAGES]
    )


def _format_sections(pages: list[FetchedPage], labels: list[str], reserved_text: str, ctx: Context) -> list[str]:
    titles = [page.document.title for page in pages if page.document]
    visible_texts = OutputBudget.from_context(
        ctx, "\n".join([reserved_text, *labels, *titles]), len(pages)
    ).truncate_all([page.item.text for page in pages])
    sections = []
    for index, (page, section, visible_text) in enumerate(zip(pages, labels, visible_texts, strict=True)):
        if page.document and page.document.text:
            selector = f"urlIndex={index}" if len(pages) > 1 else ""
            hint = format_continuation_hint(0, len(visible_text), len(page.document.text), selector)
            section += f"\n{untrusted(_prepend_title(page.document, visible_text), 'the web')}{hint}"
        sections.append(section)
    return sections


def _format_label(index: int, page: FetchedPage) -> str:
    if page.document is None:
        return f"[{index}] {truncate_text(page.requested_url, 200)}\nFailed: {page.error}"
    return f"[{index}] {truncate_text(page.document.url, 300)}\n{page.document.note}".rstrip()


def _prepend_title(document: Document, text: str) -> str:
    return f"Title: {document.title}\n\n{text}" if document.title else text


def _summarize_page(page: FetchedPage) -> str:
    if page.document is None:
        return f"{truncate_text(page.requested_url, 100)}: {page.error}"
    name = page.document.title or truncate_text(page.requested_url, 100)
    if not page.document.text:
        return f"{name}: {page.document.note}"
    return f"{name}: {len(page.document.text):,} characters. {page.document.note}".rstrip()
