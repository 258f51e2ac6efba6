"""Formatting signatures and Google-style docstrings as Markdown."""

import ast
import re
import textwrap

import griffe

from scripts.reference.public_api import is_type_alias

_SECTION_HEADING = re.compile(r"^(Args|Returns|Yields|Raises):\n", re.MULTILINE)


def format_function_signature(function: griffe.Function, name: str | None = None) -> str:
    """Return the signature of `function` without `self` and `cls`. With `name`, format it as a constructor call."""
    node = ast.parse(textwrap.dedent(function.source)).body[0]
    assert isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    parameters = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(node.args))
    if name:
        return f"{name}({parameters})"
    if context_manager := _format_context_manager(function):
        return f"{context_manager} {function.name}({parameters}) as {function.returns.slice}"  # type: ignore[union-attr]
    prefix = "async " if isinstance(node, ast.AsyncFunctionDef) else ""
    result = f" -> {function.returns}" if function.returns else ""
    return f"{prefix}{function.name}({parameters}){result}"


def _format_context_manager(function: griffe.Function) -> str | None:
    """Return the statement with which a `contextlib` function is used, or `None` for any other function."""
    decorators = {decorator.callable_path for decorator in function.decorators}
    if "contextlib.asynccontextmanager" in decorators:
        return "async with"
    return "with" if "contextlib.contextmanager" in decorators else None


def format_signature(definition: griffe.Object) -> str:
    """Return the declaration of a function, an attribute or a type alias."""
    if isinstance(definition, griffe.Function):
        prefix = "classmethod " if "classmethod" in definition.labels else ""
        return prefix + format_function_signature(definition)
    assert isinstance(definition, griffe.Attribute | griffe.TypeAlias)
    if is_type_alias(definition):
        return f"{definition.name} = {definition.value}"
    text = definition.name
    if isinstance(definition, griffe.Attribute) and definition.annotation:
        text += f": {definition.annotation}"
    is_declared_value = not definition.labels.isdisjoint({"class-attribute", "module-attribute"})
    if is_declared_value and definition.value is not None:
        default = _simplify_default(str(definition.value))
        if default and len(default) <= 80:
            text += f" = {default}"
    return text


def _simplify_default(value: str) -> str:
    """Return a struct field's default without the wrapper that only affects its JSON encoding."""
    if match := re.fullmatch(r"field\(.*default_factory=([\w.]+).*\)", value):
        return f"{match[1]}()"
    if value.startswith("field("):
        match = re.search(r"default=([^,)]+)", value)
        return match[1] if match else ""
    if match := re.fullmatch(r"(?:always|\w+_default)\((.*)\)", value):
        return match[1]
    return value


def format_docstring(definition: griffe.Object) -> str:
    """Return the docstring of `definition`, with its sections as lists."""
    if definition.docstring is None:
        return ""
    description, *sections = _SECTION_HEADING.split(definition.docstring.value)
    blocks = [description.strip()]
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(body).strip()
        if heading in ("Returns", "Yields"):
            blocks.append(f"- {heading}: {' '.join(body.split())}")
            continue
        prefix = "Raises " if heading == "Raises" else ""
        for item in re.split(r"\n(?=\S)", body):
            name, _, text = item.partition(":")
            blocks.append(f"- {prefix}`{name}`: {' '.join(text.split())}")
    return "\n\n".join(filter(None, [blocks[0], "\n".join(blocks[1:])]))
