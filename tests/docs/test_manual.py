"""Checks the links of the manual and runs its code blocks."""

import re
import shlex
import subprocess
import sys

import pytest

from pi.testing import call
from tests.support.manual import read_code_blocks
from tests.support.programs import ROOT

PAGES = [
    ROOT / "README.md",
    *ROOT.glob("docs/**/*.md"),
    *ROOT.glob("plugins/*/README.md"),
    *ROOT.glob("bundles/*/README.md"),
]


def test_every_relative_link_and_anchor_resolves():
    broken_links = []
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor and target.exists() else []
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            anchors += [f"{slug}-1" for slug in anchors if anchors.count(slug) > 1]
            if not target.exists() or anchor not in ("", *anchors):
                broken_links.append(f"{page}: {file}#{anchor}")
    assert broken_links == []


@pytest.mark.parametrize(("name", "expected_output"), [("embed.py", "done 0"), ("many.py", "done\ndone\n")])
def test_python_examples_run(cli, name, expected_output):
    cli.write("a.txt", "text")
    cli.serve_model(call("read", path="a.txt"))
    cli.write(name, next(block.text for block in read_code_blocks("automation.md") if block.title == name))
    result = subprocess.run(
        [sys.executable, name], cwd=cli.project, env=cli.env, capture_output=True, text=True, check=True
    )
    assert expected_output in result.stdout


def test_config_commands_run(cli):
    [commands] = [block.text for block in read_code_blocks("configuration.md") if block.language == "sh"]
    outputs = [cli.expect_success(*shlex.split(line)[1:]).stdout for line in commands.splitlines()]
    assert outputs[1] == "5\n"
