"""Predefined server entries, enabled by the `presets` setting."""

from typing import Any

_JVM_DEFAULTS = {
    # Not `build.gradle`: each module has one, and would get a server of its own.
    "rootMarkers": ["settings.gradle.kts", "settings.gradle", "gradlew", "mvnw", "pom.xml", ".git"],
    # Only near the top, as a package may be called `build` too.
    "exclude": ["/{,*/,*/*/}{build,target,out,.gradle}/**", "build/{generated,classes,tmp}/**"],
    "startupTimeoutMs": 120_000,
}

PRESETS: dict[str, dict[str, Any]] = {
    "kotlin": _JVM_DEFAULTS | {"id": "kotlin", "bin": "kotlin-lsp", "args": ["--stdio"], "include": ["*.{kt,kts}"]},
    "java": _JVM_DEFAULTS
    | {
        "id": "java",
        "bin": "jdtls",
        # Otherwise it writes Eclipse metadata into the project, and projects with the same name share an index.
        "args": ["--jvm-arg=-Djava.import.generatesMetadataFilesAtProjectRoot=false", "-data", "{data}"],
        "include": ["*.java"],
    },
}

LANGUAGES = {
    **dict.fromkeys((".py", ".pyi"), "python"),
    **dict.fromkeys((".kt", ".kts"), "kotlin"),
    **dict.fromkeys((".js", ".mjs", ".cjs"), "javascript"),
    **dict.fromkeys((".ts", ".mts", ".cts"), "typescript"),
    **dict.fromkeys((".cc", ".cxx", ".hpp"), "cpp"),
    **dict.fromkeys((".sh", ".bash"), "shellscript"),
    ".jsx": "javascriptreact",
    ".tsx": "typescriptreact",
    ".cs": "csharp",
    ".h": "c",
    ".md": "markdown",
    ".rb": "ruby",
    ".rs": "rust",
    ".yml": "yaml",
}
"""The language identifiers that are not simply the extension."""
