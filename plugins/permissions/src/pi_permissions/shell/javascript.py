"""Verification that inline JavaScript only computes, prints and reads literal paths.

Allowlisted expressions are removed first. The remaining code, including strings, must not contain a forbidden name.
"""

import re

from pi_permissions.data_files import load_data_file
from pi_permissions.shell.model import AccessKind

_LITERAL_ARGUMENT = r"""\(\s*['"]([^'"\\\n]*)['"]\s*(?=[,)])"""
_FS_REQUIRE = r"""require\(['"](?:node:)?fs['"]\)"""
_FS_BINDING = re.compile(rf"\b(?:const|let|var) fs ?= ?{_FS_REQUIRE}(?= *[;\n])")
_READ_CALL = re.compile(
    rf"(?:{_FS_REQUIRE}|\bfs)\.(readFileSync|existsSync|readdirSync|statSync)(?:{_LITERAL_ARGUMENT}|\(0(?=[,)]))"
)
_IMPORT_CALL = re.compile(rf"\b(?:require|import){_LITERAL_ARGUMENT}")
_IMPORT_STATEMENT = re.compile(r"""\bimport [\w\s,{}*]{1,500} from ['"]([^'"\\\n]*)['"]""")
_URL_SCHEME = re.compile(r"""(?<=['"`])https?://""")
_MODULE_LOOKUP = re.compile(r"""\brequire(?:\.resolve\(|\(['"][\w@][\w/-]*['"]\)\.version\b)""")
_PROCESS_MEMBER = re.compile(r"\bprocess\.(\w+)")


def analyze_javascript(code: str) -> tuple[str, list[tuple[AccessKind, str]]]:
    """Return the first violation in `code`, or "" if there is none, and the paths that it accesses."""
    config = load_data_file("shell")["javascript"]
    paths: list[tuple[AccessKind, str]] = []

    def record_read(match: re.Match[str]) -> str:
        paths.append(("read" if match[1] == "readFileSync" else "metadata", match[2] or ""))
        return " "

    def record_import(match: re.Match[str]) -> str:
        if match[1].startswith(("./", "../", "/")):
            paths.append(("read", match[1]))
        elif not match[1].endswith("/package.json") and match[1].removeprefix("node:") not in config["modules"]:
            return match[0]
        return " "

    remaining_code = code
    for pattern in (_URL_SCHEME, _MODULE_LOOKUP, _FS_BINDING):
        remaining_code = pattern.sub(" ", remaining_code)
    remaining_code = _IMPORT_STATEMENT.sub(
        record_import, _IMPORT_CALL.sub(record_import, _READ_CALL.sub(record_read, remaining_code))
    )
    remaining_code = _PROCESS_MEMBER.sub(
        lambda member: " " if member[1] in config["processMembers"] else member[0], remaining_code
    )
    forbidden_names = set(config["forbiddenNames"])
    name = next((word for word in re.findall(r"\\u|\w+", remaining_code) if word in forbidden_names), None)
    violation = f"it uses {name}" if name else ""
    return violation, paths
