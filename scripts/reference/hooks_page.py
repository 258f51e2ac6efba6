"""The reference of the hooks, grouped by the comments in `hookspecs.py` that state each combination rule."""

from scripts.reference.markdown import format_docstring, format_function_signature
from scripts.reference.public_api import PublicApi


def render_hooks_page(api: PublicApi) -> list[str]:
    """Return the Markdown blocks of the page."""
    module = api.package["host.hookspecs"]
    blocks = ["# Hooks", format_docstring(module).partition("\n\n")[2]]
    previous_end = 0
    for hook in api.list_hooks():
        preceding_lines = module.lines[previous_end : hook.lineno]
        previous_end = hook.endlineno or 0
        if comment := " ".join(line.removeprefix("# ") for line in preceding_lines if line.startswith("# ")):
            rule_name, _, rule = comment.partition(": ")
            blocks += [f"## {rule_name}", rule[0].upper() + rule[1:]]
        blocks += [f"### {hook.name}", f"```python\ndef {format_function_signature(hook)}\n```", format_docstring(hook)]
    return blocks
