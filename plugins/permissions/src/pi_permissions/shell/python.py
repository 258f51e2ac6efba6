"""Verification that inline Python only computes, prints and accesses literal paths."""

import ast
import os
import re
import warnings
from collections import Counter, defaultdict
from functools import partial

from pi_permissions.data_files import load_data_file
from pi_permissions.file_listing import list_files
from pi_permissions.shell.model import AccessKind

MAX_CODE_CHARACTERS = 200_000
MAX_DEPTH = 6
MAX_GLOBS = 3
MAX_STEPS = 100_000
_PATH_METHODS: dict[str, AccessKind] = {
    "read_text": "read",
    "read_bytes": "read",
    "write_text": "write",
    "write_bytes": "write",
    "touch": "write",
    "mkdir": "write",
}
_MODULES_WITH_OPEN = ("io", "codecs", "gzip", "bz2", "lzma", "tarfile", "tokenize", "Image")
_WRITE_FUNCTION_PREFIXES = ("to_", "save", "dump", "write", "export")
_LISTING_FUNCTIONS = ("listdir", "scandir", "walk", "glob", "iglob")


def analyze_python(code: str, directory: str | None) -> tuple[str, list[tuple[AccessKind, str]]]:
    """Return the first violation in `code`, or "" if there is none, and the paths that it accesses."""
    if len(code) > MAX_CODE_CHARACTERS:
        return f"it is longer than {MAX_CODE_CHARACTERS:,} characters", []
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return "it is not valid Python", []
    checker = _CodeChecker(tree, directory)
    return next(iter(checker.violations), ""), checker.paths


def _list_glob_matches(directory: str | None, pattern: str) -> list[str] | None:
    """Return a superset of the matches of the glob `pattern` in `directory`, or `None` if they are unknown."""
    parent, slash, _ = re.split(r"[*?[]", pattern)[0].rpartition("/")
    literal_prefix = parent + slash
    parts = pattern[len(literal_prefix) :].split("/")
    if directory is None or ".." in parts or not parts[-1]:
        return None
    depth_options = [] if "**" in parts else ["-maxdepth", str(len(parts))]
    root = os.path.join(directory, literal_prefix)
    return list_files(
        ["find", "-L", root, *depth_options, "-name", parts[-1], "-print0"], directory, must_succeed=False
    )


def _map_parameters_to_arguments(nodes: list[ast.AST]) -> dict[ast.AST, list[ast.expr]]:
    """Map each parameter to its positional arguments, for the functions that are referenced only in calls."""
    reference_counts = Counter(getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes)
    calls = defaultdict(list)
    for node in nodes:
        match node:
            case ast.Call(func=ast.Name(id=name), args=args) if not any(isinstance(arg, ast.Starred) for arg in args):
                calls[name].append(args)
    bindings: dict[ast.AST, list[ast.expr]] = {}
    for node in nodes:
        match node:
            case ast.FunctionDef(name=name, decorator_list=[]) if len(calls[name]) == reference_counts[name]:
                parameters = (*node.args.posonlyargs, *node.args.args)
                bindings |= zip(parameters, map(list, zip(*calls[name], strict=False)), strict=False)
    return bindings


class _CodeChecker:
    """Collects the violations and the path accesses in the syntax tree `tree`."""

    def __init__(self, tree: ast.AST, directory: str | None) -> None:
        self.violations: list[str] = []
        self.paths: list[tuple[AccessKind, str]] = []
        self._config = load_data_file("shell")["python"]
        self._modules: dict[str, str] = {name: name for name in self._config["guardedModules"]}
        self._assigned_values: dict[str, list[ast.expr | None]] = defaultdict(list)
        """Maps each variable to every expression that is assigned to it. `None` represents an unknown value."""
        self._directory = directory
        self._step_count = 0
        self._glob_cache: dict[str, list[str] | None] = {}
        nodes = list(ast.walk(tree))
        self._collect_bindings(nodes)
        self._callee_nodes = {node.func for node in nodes if isinstance(node, ast.Call)}
        self._attribute_owner_nodes = {node.value for node in nodes if isinstance(node, ast.Attribute)}
        for node in nodes:
            self._check_node(node)

    def _collect_bindings(self, nodes: list[ast.AST]) -> None:
        bindings = _map_parameters_to_arguments(nodes)
        for node in nodes:  # parents come first
            match node:
                case ast.Assign(targets=targets, value=value):
                    bindings |= {target: [value] for target in targets}
                case (
                    ast.For(iter=ast.List() | ast.Tuple() as items)
                    | ast.comprehension(iter=ast.List() | ast.Tuple() as items)
                ):
                    bindings[node.target] = items.elts
                case ast.For(iter=ast.Call() as call) | ast.comprehension(iter=ast.Call() as call):
                    bindings[node.target] = [ast.Starred(call)]  # any of its items
                case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                    self._assigned_values[name] += bindings.get(node, [None])
                case ast.MatchAs(name=str(name)):
                    self._assigned_values[name].append(None)
                case ast.Import(names=aliases):
                    for alias in aliases:
                        self._check_dotted_name(alias.name)
                        if alias.asname:
                            self._modules[alias.asname] = alias.name
                case ast.ImportFrom(module=module, names=aliases):
                    for alias in aliases:
                        self._check_dotted_name(f"{module}.{alias.name}")
                        self._check_attribute(alias.name, is_called=alias.asname is None)
                        self._assigned_values[alias.asname or alias.name].append(None)

    def _check_dotted_name(self, dotted_name: str) -> None:
        module, _, member_path = dotted_name.partition(".")
        allowed_members = self._config["guardedModules"].get(module)
        is_forbidden = any(f"{dotted_name}.".startswith(f"{name}.") for name in self._config["forbiddenModules"])
        if is_forbidden or (
            allowed_members is not None and member_path and member_path.partition(".")[0] not in allowed_members
        ):
            self.violations.append(f"it uses {dotted_name}")

    def _check_node(self, node: ast.AST) -> None:
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                is_module_value = (
                    self._modules.get(name) in self._config["guardedModules"]
                    and node not in self._attribute_owner_nodes
                )
                is_indirect = name in ("open", "getattr") and node not in self._callee_nodes
                if (
                    name in self._config["forbiddenNames"]
                    or is_indirect
                    or (is_module_value and name not in self._assigned_values)
                ):
                    self.violations.append(f"it uses {name}")
            case ast.Attribute(value=value, attr=name):
                self._check_attribute(name, is_called=node in self._callee_nodes)
                if isinstance(value, ast.Name) and value.id in self._modules:
                    self._check_dotted_name(f"{self._modules[value.id]}.{name}")
            case ast.Call():
                self._check_call(node)

    def _check_attribute(self, name: str, *, is_called: bool) -> None:
        is_guarded_module = name.lstrip("_") in ("subprocess", *self._config["guardedModules"])
        is_indirect = not is_called and (name == "open" or name in _PATH_METHODS)
        if name in self._config["forbiddenAttributes"] or is_guarded_module or is_indirect:
            self.violations.append(f"it uses {name}")

    def _check_call(self, call: ast.Call) -> None:
        function = call.func
        arguments = call.args
        owner = function.value if isinstance(function, ast.Attribute) else None
        name = function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")
        keyword_arguments = {keyword.arg: keyword.value for keyword in call.keywords}
        if name == "open":
            if owner is not None and getattr(owner, "id", "") not in _MODULES_WITH_OPEN:
                arguments = [owner, *arguments]
            mode = arguments[1] if arguments[1:] else keyword_arguments.get("mode", ast.Constant("r"))
            modes = None if None in keyword_arguments else self._evaluate_strings(mode)
            path = arguments[0] if arguments else keyword_arguments.get("file")
            if not (isinstance(path, ast.Constant) and path.value == 0):
                self._record_open("read" if modes and not set("".join(modes)) & set("wax+") else "write", path)
        elif owner is not None and name in _PATH_METHODS:
            self._record_open(_PATH_METHODS[name], owner)
        elif name == "getattr":
            for attribute in (self._evaluate_strings(arguments[1]) if arguments[1:] else None) or ["__getattribute__"]:
                self._check_attribute(attribute, is_called=False)
        elif owner is not None and name == "replace" and len(arguments) == 1:
            self.violations.append("it may replace a file")
        elif name not in self._config["textFunctions"] and name != "Path":
            for argument in (*arguments, *keyword_arguments.values()):
                kind: AccessKind = "metadata" if name in _LISTING_FUNCTIONS else "guess"
                for text in self._evaluate_strings(argument) or ():
                    is_external_write = name.startswith(_WRITE_FUNCTION_PREFIXES) and text.startswith(
                        ("/", "~/", "../")
                    )
                    if text.strip("/."):
                        access: tuple[AccessKind, str] = (kind, text)
                        if is_external_write:
                            access = ("write", os.path.expanduser(text))
                        self.paths.append(access)

    def _record_open(self, kind: AccessKind, path: ast.expr | None) -> None:
        texts = self._evaluate_strings(path, allows_globs=True)
        if texts is None:
            self.violations.append("it opens a path that is computed")
        self.paths += [(kind, text) for text in texts or ()]

    def _evaluate_strings(
        self, node: ast.expr | None, depth: int = 0, *, allows_globs: bool = False
    ) -> list[str] | None:
        """Return every string or path that `node` can evaluate to, or `None` if that is unknown."""
        evaluate_child = partial(self._evaluate_strings, depth=depth + 1, allows_globs=allows_globs)
        self._step_count += 1
        if self._step_count == MAX_STEPS:
            self.violations.append("its variables refer to each other too often")
        if depth >= MAX_DEPTH or self._step_count >= MAX_STEPS:
            return None
        match node:
            case ast.Constant(value=str(text)):
                return [text]
            case ast.Name(id=name) if 0 < len(self._assigned_values.get(name, ())) <= 20:
                alternatives = list(map(evaluate_child, self._assigned_values[name]))
                return None if None in alternatives else [text for texts in alternatives for text in texts or ()]
            case ast.Call(func=ast.Name(id="Path") | ast.Attribute(attr="Path"), args=[argument]):
                return evaluate_child(argument)
            case ast.BinOp(left=left, op=ast.Div(), right=ast.Constant(value=str(name))):
                directories = evaluate_child(left)
                return directories and [os.path.join(directory, name) for directory in directories]
            case ast.Starred(value=ast.Call(func=ast.Name(id="sorted" | "list"), args=[items])):
                return evaluate_child(ast.Starred(items))
            case ast.Starred(
                value=ast.Call(func=ast.Attribute(attr="glob" | "rglob") as method, args=[pattern]) as call
            ):
                base_paths = [""] if getattr(method.value, "id", "") == "glob" else evaluate_child(method.value)
                if allows_globs and all(keyword.arg == "recursive" for keyword in call.keywords):
                    return self._expand_glob(
                        base_paths, "**" if method.attr == "rglob" else "", evaluate_child(pattern)
                    )
        return None

    def _expand_glob(self, base_paths: list[str] | None, infix: str, patterns: list[str] | None) -> list[str] | None:
        if not (base_paths and patterns and len(base_paths + patterns) == 2):
            return None
        pattern = os.path.join(*base_paths, infix, *patterns)
        if pattern not in self._glob_cache and len(self._glob_cache) < MAX_GLOBS:
            self._glob_cache[pattern] = _list_glob_matches(self._directory, pattern)
        return self._glob_cache.get(pattern)
