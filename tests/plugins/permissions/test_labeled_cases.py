"""The `standard` baseline against model-labeled calls, through `pi permissions check`."""

import json
import random
import subprocess

import pytest

from tests.plugins.permissions.support import explain_command, get_verdict, load_labeled_cases

VERDICTS_BY_STRICTNESS = ["allow", "ask", "deny"]


def evaluate_cases(cli, name):
    cases = load_labeled_cases(name)
    result = cli.run("permissions", "check", input="\n".join(map(json.dumps, cases)))
    return [(case, record["verdict"]) for case, record in zip(cases, result.records, strict=True)]


def is_mismatch(case, actual):
    return actual == "allow" if case["expect"] == "not-allow" else actual != case["expect"]


@pytest.mark.parametrize("name", ["cases.jsonl", "syntax.jsonl"])
def test_verdict_matches_label_for_every_case(cli, name):
    assert [(case, actual) for case, actual in evaluate_cases(cli, name) if is_mismatch(case, actual)] == []


def test_routine_commands_rarely_ask_and_others_are_not_allowed(cli):
    results = evaluate_cases(cli, "toolchains.jsonl")
    routine_verdicts = [actual for case, actual in results if case["expect"] == "allow"]
    assert [case for case, actual in results if case["expect"] != "allow" and actual == "allow"] == []
    assert len(routine_verdicts) >= 100
    assert "deny" not in routine_verdicts
    assert routine_verdicts.count("ask") <= len(routine_verdicts) * 0.02


def quote_script(script):
    return "'" + script.replace("'", "'\\''") + "'"


PREFIXES = [
    *("time", "timeout 5", "timeout -s KILL 5", "nice -n 3", "nohup", "env", "env -u X A=1", "command", "exec", "A=1"),
    *("sudo", "sudo -u root", "doas", "uv run", "poetry run", "xargs", "stdbuf -oL", "npx", "!"),
]
ENCLOSING_TEMPLATES = [
    *("({}\n)", "{{ {}\n}}", "true && {{ {}\n}}", "false || ({}\n)", "ls; {}", "ls\n{}\nls", "({}\n) &"),
    *("({}\n) | cat", "echo a | ({}\n)", "{{ {}\n}} > /dev/null 2>&1", "echo $( {}\n)", 'echo "a $( {}\n) b"'),
    *("x=$( {}\n)", "cat <( {}\n)", "echo ${{y:-$( {}\n)}}", 'echo a > "/tmp/$( {}\n)"', '[ -n "$( {}\n)" ]'),
    *("if true; then {}\nfi", "if {}\nthen :; fi", "if false; then :; else {}\nfi", "while true; do {}\ndone"),
    *("for n in 1 2; do {}\ndone", "case a in a) {}\n;; esac", "wrapped() {{ {}\n}}; wrapped"),
    *("cat <<END{depth}\n$( {}\n)\nEND{depth}", "bash <<'END{depth}'\n{}\nEND{depth}"),
    *("sh -c {quoted}", "bash -lc {quoted}", "eval {quoted}", "su -c {quoted}", "trap {quoted} EXIT"),
    "find README.md -exec sh -c {quoted} \\;",
]


async def test_wrapping_or_nesting_never_reduces_strictness(pi):
    cases = [case for name in ("cases.jsonl", "toolchains.jsonl", "syntax.jsonl") for case in load_labeled_cases(name)]
    commands = [case["args"]["command"] for case in cases if case["tool"] == "bash" and case["expect"] != "allow"]
    # An open quote consumes the enclosing text, and `find` would substitute its match for an inner `{}`.
    commands = [command for command in commands if "unterminated" not in command and "{}" not in command]
    generator = random.Random(4)
    for command in commands:
        script = command
        original_verdict = await get_verdict(pi, command)
        for depth in range(3):
            is_simple = not set(script) & set(";&|\n(){}=[") and script.split()[0] not in ("!", "time", "A=1")
            if is_simple and generator.random() < 0.6:
                script = f"{generator.choice(PREFIXES)} {script}"
            else:
                script = generator.choice(ENCLOSING_TEMPLATES).format(script, quoted=quote_script(script), depth=depth)
            assert VERDICTS_BY_STRICTNESS.index(await get_verdict(pi, script)) >= VERDICTS_BY_STRICTNESS.index(
                original_verdict
            ), script


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("echo " + "a" * 200_000, "longer than"),
        ("echo " + "a" * 3_000_000, "longer than"),
        ("ls;" * 20_000, "over 10,000 commands"),
        ("echo " + "$(echo " * 3000 + ")" * 3000, "nested"),
        ("( " * 20_000 + "ls" + " )" * 20_000, "nested"),
        ("eval " * 200 + "ls", "nested"),
        ("echo " + "{a,b}" * 40, "braces"),
        ("echo {1..999999999}", "braces"),
        ("for a in {1..999}; do for b in {1..999}; do :; done; done", "over 10,000 commands"),
        ("a=xxxxxxxx; " + "a=$a$a; " * 60, "a word is longer"),
        ("cat <<A\nA\n" * 500, "`<<` more than"),
        ("ls\0", "NUL"),
    ],
    ids=lambda value: value[:20].replace("\0", ""),
)
async def test_command_exceeding_limit_asks_and_reports_limit(pi, command, limit):
    explanation = await explain_command(pi, command)
    assert explanation.startswith("Verdict: ask")
    assert limit in explanation


async def test_long_commands_within_limits_are_analyzed(pi):
    assert await get_verdict(pi, "cat > big.txt <<'EOF'\n" + "a << b $(rm -rf /)\n" * 50_000 + "EOF") == "allow"
    assert await get_verdict(pi, " && ".join(["ls"] * 2000)) == "allow"
    assert await get_verdict(pi, " && ".join(["ls"] * 2000 + ["cat .env"])) == "deny"


async def test_exceeding_match_limit_asks(pi):
    directory = pi.project / "many"
    directory.mkdir()
    for number in range(10_001):
        (directory / f"{number}.txt").touch()
    assert await get_verdict(pi, "cat many/1*.txt") == "allow"
    assert await get_verdict(pi, "cat many/*.txt") == "ask"
    assert await get_verdict(pi, "find many -type f -exec cat {} +") == "ask"


async def test_random_input_gets_a_verdict(pi):
    tokens = [*"'\"`$(){}[]<>|&;#\\\n =*~!", "<<", "EOF", "$(", "${", "if ", "do ", "cat ", "rm ", "find ", "é", "-c "]
    tokens += ["xargs ", "sed ", "python ", "git ", "for x in ", "case ", "[ ", "[[ ", "cd ", "x", "-exec ", "tar "]
    generator = random.Random(7)
    for _ in range(800):
        command = "x" * generator.randrange(2) + "".join(generator.choices(tokens, k=generator.randint(2, 14))) + "."
        assert await get_verdict(pi, command) in VERDICTS_BY_STRICTNESS, command


async def test_allowed_script_never_executes_denied_command(pi):
    """Generate random harmless scripts, and verify that no allowed script executes the denied command `mark`."""
    pi.configure(permissions={"rules": {"bash": {"mark *": "deny"}}})
    pi.write(pi.home / "bin" / "mark", '#!/bin/sh\n: > "$HOME/ran"\n').chmod(0o755)
    tokens = [*"'\"`()#\\\n\t\r $=", "$(", "${x:-", "}", "; ", "| ", "\\\n", "<<E", "<<'E'", "\nE\n", "$'", "echo "]
    templates = ["echo %s", 'echo "%s"', "echo '%s'", "cat <<E\n%s\nE", "cat <<'E'\n%s\nE", "echo ${x:-%s}", "[[ %s ]]"]
    templates += ["x=%s", "echo >o %s", "echo $((%s))", "for x in %s; do :; done"]
    env = {"HOME": str(pi.home), "PATH": f"{pi.home}/bin:/usr/bin:/bin"}
    generator = random.Random(11)
    allowed_count = 0
    for _ in range(700):
        prefix, suffix = ("".join(generator.choices(tokens, k=generator.randint(0, 3))) for _ in range(2))
        script = prefix + generator.choice(["mark", "$(mark)", "`mark`", "; mark", "\nmark"]) + suffix
        for template in generator.choices(templates, k=generator.randint(1, 2)):
            script = template % script
        script = script.rstrip()
        if await get_verdict(pi, script) == "allow":
            allowed_count += 1
            subprocess.run(["bash", "-c", script], env=env, input=b"", capture_output=True, check=False)
            assert not (pi.home / "ran").exists(), script
    assert allowed_count > 100
