"""Conversion of code to a shell command, so that it gets the sandbox and masking of the `bash` tool."""

import json
import shlex
import shutil
import sys
from pathlib import Path
from urllib.parse import quote

from pi import PiError
from pi_context_mode.parameters import Language

MAX_COMMAND_BYTES = 120_000  # Linux limits one argument to 128 KB


def find_interpreter(language: Language) -> str | None:
    """Return the path of the interpreter for `language`. An active virtual environment's Python takes precedence."""
    match language:
        case "shell":
            return shutil.which("bash") or "/bin/sh"
        case "python":
            return shutil.which("python3") or sys.executable
        case "javascript":
            return shutil.which("node")


def build_command(language: Language, code: str, file: Path | None) -> str:
    """Return the shell command that runs `code`, with the text of `file`, if any, in `FILE_CONTENT`.

    Nothing is prepended to `code`, so the line numbers in its errors are correct.
    """
    interpreter = find_interpreter(language)
    if not interpreter:
        raise PiError("javascript needs `node` on PATH. Use python or shell.")
    if language == "shell":
        command = f"FILE_CONTENT=$(cat -- {shlex.quote(str(file))}) || exit; {code}" if file else code
    elif language == "python":
        argv = [interpreter, "-u", "-c"]
        if file:
            read_statement = f"FILE_CONTENT = open({str(file)!r}, encoding='utf-8-sig', errors='replace').read()"
            argv.append(f"{read_statement}; exec(compile(__import__('sys').argv.pop(), '<code>', 'exec'))")
        command = shlex.join([*argv, code])
    else:
        argv = [interpreter]
        if file:
            read_expression = f"new TextDecoder().decode(fs.readFileSync({json.dumps(str(file))}))"
            module = quote(f"import fs from 'node:fs'; globalThis.FILE_CONTENT = {read_expression};")
            argv.append(f"--import=data:text/javascript,{module}")
        command = shlex.join([*argv, f"--eval={code}"])
    if len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
        raise PiError(f"The code is longer than {MAX_COMMAND_BYTES // 1000} KB. Write it to a file, and run that.")
    return command
