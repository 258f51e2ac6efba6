"""Deriving a JSON schema and a validator from the parameters of a Python function."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import PurePath
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import msgspec

from pi.utils.errors import PiError
from pi.utils.jsonio import decode_object, encode_json


class Signature:
    """The parameters of a tool function. Annotations are evaluated on first use, which keeps start-up fast."""

    def __init__(self, function: Callable[..., object], camel_case: bool) -> None:
        self._function = function
        self._parameters = dict(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters)
        self._takes_context = self._parameters.pop("ctx", None) is not None
        self._keys = {name: _to_camel_case(name) if camel_case else name for name in self._parameters}
        for name, parameter in self._parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise PiError(f"Invalid parameter {name!r} of tool {function.__name__!r}: expected a named parameter.")

    def get_argument_key(self, parameter: str) -> str:
        """Return the JSON key of the Python parameter `parameter`."""
        if parameter not in self._keys:
            raise PiError(f"tool {self._function.__name__!r} has no parameter {parameter!r}.")
        return self._keys[parameter]

    def _resolve_annotation(self, parameter: inspect.Parameter) -> Any:
        """Evaluate one parameter's annotation. Those of `ctx` and the result may name `TYPE_CHECKING` imports."""
        if parameter.annotation is parameter.empty:
            return Any
        namespace = getattr(inspect.unwrap(self._function), "__globals__", {})
        holder = SimpleNamespace(__annotations__={parameter.name: parameter.annotation})
        try:
            return get_type_hints(holder, namespace, include_extras=True)[parameter.name]
        except NameError as error:
            raise PiError(
                f"Cannot resolve the type of parameter {parameter.name!r}: {error}. Import it outside TYPE_CHECKING."
            ) from None

    @cached_property
    def _arguments_type(self) -> type[msgspec.Struct]:
        fields: list[Any] = []
        for name, parameter in self._parameters.items():
            hint = self._resolve_annotation(parameter)
            base_type = hint
            if get_origin(hint) is Annotated:
                base_type, *metadata = get_args(hint)
                metadata = [msgspec.Meta(description=item) if isinstance(item, str) else item for item in metadata]
                hint = Annotated[base_type, *metadata]
            if parameter.default is not parameter.empty:
                fields.append((name, hint, parameter.default))
            elif get_origin(base_type) in (Union, UnionType) and NoneType in get_args(base_type):
                fields.append((name, hint, None))
            else:
                fields.append((name, hint))
        return msgspec.defstruct("Arguments", fields, kw_only=True, rename=self._keys)

    def build_schema(self) -> dict[str, Any]:
        (root,), definitions = msgspec.json.schema_components(
            [self._arguments_type], ref_template="{name}", schema_hook=_get_path_schema
        )
        schema: dict[str, Any] = _simplify_schema(root, definitions, ())
        return schema

    def validate(self, args: dict[str, Any]) -> dict[str, Any]:
        """Return `args` with defaults filled in. `None` counts as absent, and numeric strings are converted."""
        present_args = {key: value for key, value in args.items() if value is not None}
        valid_args = msgspec.to_builtins(self._convert_arguments(present_args), enc_hook=str)
        return {key: value for key, value in valid_args.items() if value is not None}

    def bind(self, args: Mapping[str, Any], ctx: object) -> dict[str, Any]:
        """Return the keyword arguments with which to call the function."""
        arguments = msgspec.structs.asdict(self._convert_arguments(decode_object(encode_json(args))))
        return arguments | {"ctx": ctx} if self._takes_context else arguments

    def _convert_arguments(self, args: dict[str, Any]) -> msgspec.Struct:
        return msgspec.convert(args, self._arguments_type, strict=False, dec_hook=lambda path, text: path(text))


def _to_camel_case(name: str) -> str:
    first_word, *other_words = name.split("_")
    return first_word + "".join(word.capitalize() for word in other_words)


def _get_path_schema(parameter_type: type) -> dict[str, Any]:
    if issubclass(parameter_type, PurePath):
        return {"type": "string"}
    raise PiError(
        f"Unsupported parameter type {parameter_type.__name__}: expected a JSON type, path, struct or dataclass."
    )


def _simplify_schema(node: Any, definitions: dict[str, Any], enclosing_names: tuple[str, ...]) -> Any:
    """Return `node` without references, titles and `null` options, which cost tokens and which some servers reject."""
    if not isinstance(node, dict):
        return (
            [_simplify_schema(item, definitions, enclosing_names) for item in node] if isinstance(node, list) else node
        )
    node = dict(node)
    if len(options := [option for option in node.get("anyOf", ()) if option != {"type": "null"}]) == 1:
        del node["anyOf"]
        return _simplify_schema(options[0] | node, definitions, enclosing_names)
    if name := node.pop("$ref", None):
        return (
            {"type": "object"}
            if name in enclosing_names
            else _simplify_schema(definitions[name] | node, definitions, (*enclosing_names, name))
        )
    if isinstance(node.get("enum"), list) and all(isinstance(value, str) for value in node["enum"]):
        node["type"] = "string"
    simplified = {}
    for key, value in node.items():
        if key == "properties":
            simplified[key] = {
                field: _simplify_schema(schema, definitions, enclosing_names) for field, schema in value.items()
            }
        elif key != "title" and value is not None and (key, value) != ("required", []):
            simplified[key] = (
                value if key in ("default", "enum") else _simplify_schema(value, definitions, enclosing_names)
            )
    return simplified
