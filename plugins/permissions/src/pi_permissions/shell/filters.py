"""Detection of `sed`, `awk`, `jq` and `perl` programs that have side effects or read the environment."""

import re

MAX_PROGRAM_CHARACTERS = 10_000
_DELIMITED_REGEX = r"(?:\[\^?\]?(?:\[:\w+:\]|[^\]\n])*+\]|\\.|(?!(?P={0})).)*+(?P={0})"
_DELIMITED_TEXT = r"(?:\\[\s\S]|(?!(?P={0})).)*+(?P={0})"
_SED_COMMAND = re.compile(
    "|".join(
        (
            r"[\s;{}!,~+$\d]+",
            rf"(?:\\|(?=/))(?P<address>.){_DELIMITED_REGEX.format('address')}[IM]*",
            rf"s(?P<s>.){_DELIMITED_REGEX.format('s')}{_DELIMITED_TEXT.format('s')}[gpiImM\d]*",
            rf"y(?P<y>.){_DELIMITED_TEXT.format('y')}{_DELIMITED_TEXT.format('y')}",
            r"[aic](?:\\[\s\S]|.)*",
            r"#.*",
            r"[:btT] *\w*",
            r"[dDgGhHlnNpPqQxzF=]",
        )
    )
)
_PERL_SUBSTITUTIONS = re.compile(
    rf"(?:\s*+s(?P<s>[/|#!,~]){_DELIMITED_TEXT.format('s') * 2}[gimsx]*+\s*+(?:;|\Z))++\s*"
)
_PERL_INTERPOLATION = re.compile(r"\\.|\$(?:\d+|\{\d+\}|&)(?![\[{]|->)|\$(?=[/|)](?![\[{]))|([$@]|\((?:\?\??|\*)\{)")
"""Group 1 matches a variable or a code block, either of which can execute code."""
_AWK_LITERAL = re.compile(r'"(?:[^"\\]|\\.)*"|#.*|(?:^|(?<=[(,~!&|{};\n]))\s*/(?:[^/\\\n]|\\.)+/')
_AWK_SIDE_EFFECT = re.compile(r"\b(?:system|ARGV)\b|@|(?<!\|)\|(?!\|)|\bgetline\b[^;}\n]*<")
_AWK_REDIRECT = re.compile(r"\bprintf?\b(?:,\s*+|[^;}\n,>])*+>")


def classify_filter(language: str, program: str) -> str | None:
    """Return the group of `program`, written in `language`, or `None` if it only transforms its input."""
    if len(program) > MAX_PROGRAM_CHARACTERS:
        return "inline-code"
    return {"sed": _classify_sed, "awk": _classify_awk, "jq": _classify_jq, "perl": _classify_perl}[language](program)


def _classify_sed(script: str) -> str | None:
    offset = 0
    while match := _SED_COMMAND.match(script, offset):
        offset = match.end()
    return None if offset == len(script) else "inline-code"  # `e`, `r` and `w` do not match `_SED_COMMAND`


def _classify_perl(program: str) -> str | None:
    is_plain_substitution = _PERL_SUBSTITUTIONS.fullmatch(program) and not any(_PERL_INTERPOLATION.findall(program))
    return None if is_plain_substitution else "inline-code"


def _classify_awk(program: str) -> str | None:
    code = _AWK_LITERAL.sub('""', program.replace('"/dev/stderr"', "\0").replace("\\\n", ""))
    code = re.sub(r">\s*\0", "", code)
    if "ENVIRON" in code:
        return "environment"
    if _AWK_SIDE_EFFECT.search(code):
        return "inline-code"
    for _ in range(10):  # within parentheses, `>` is a comparison
        code = re.sub(r"\([^()]*\)", "_", code)
    return "inline-code" if _AWK_REDIRECT.search(code) else None


def _classify_jq(program: str) -> str | None:
    code = re.sub(r'"(?:[^"\\]|\\[^(])*"', '""', program)
    return "environment" if re.search(r"\$ENV\b|(?<![\w.$])(?:str)?env\b(?!\s*:)", code) else None
