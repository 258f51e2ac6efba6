"""Programs and plugins that follow the manual of pi 1.0.0 run unchanged on the current source."""

import inspect
import re
import subprocess
import sys
from annotationlib import Format

import pytest

import pi
import pi.testing
from pi.host import hookspecs
from pi.testing import call


def write_titled_blocks(cli, page):
    """Write each titled code block of the Markdown file `page` to the project, and return the titles."""
    blocks = dict(re.findall(r'(?ms)^```python title="(.*?)"\n(.*?)^```', page.read_text()))
    for title, source in blocks.items():
        cli.write(title, source)
    return list(blocks)


def run_python(cli, *arguments, cwd=None):
    result = subprocess.run(
        [sys.executable, *arguments], cwd=cwd or cli.project, env=cli.env, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_pytest(cli, *arguments, cwd=None):
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={cli.root / 'pytest'}"]
    return run_python(cli, "-m", "pytest", *options, *arguments, cwd=cwd)


def test_released_examples_pass_their_released_tests(cli, release_directory):
    assert "5 passed" in run_pytest(cli, "tests/docs/test_examples.py", cwd=release_directory)


def test_released_plugin_template_passes_its_tests(cli, release_directory):
    assert "passed" in run_pytest(cli, cwd=release_directory / "examples" / "template")


def test_released_tutorial_plugin_passes_its_test(cli, release_directory):
    assert "tests/test_freeze.py" in write_titled_blocks(cli, release_directory / "docs" / "writing-plugins.md")
    assert "1 passed" in run_pytest(cli, "-o", "pythonpath=src", "tests")
    assert "migrations/**" in "".join(cli.expect_success("-e", "src/pi_freeze/__init__.py", "-p", "/frozen")[1:])


def test_released_single_file_plugin_runs(cli, release_directory):
    write_titled_blocks(cli, release_directory / "docs" / "writing-plugins.md")
    server = cli.serve_model(call("word_count", text="a b c"), call("bash", command="echo --no-verify"))
    cli.expect_success("-e", "tidy.py", "-p", "go")
    assert server.requests[1]["messages"][-1]["content"] == "3"
    assert "Commit hooks must run here." in server.requests[2]["messages"][-1]["content"]


@pytest.mark.parametrize(("script", "expected_output"), [("embed.py", "done 0"), ("many.py", "done\ndone\n")])
def test_released_embedding_program_runs(cli, release_directory, script, expected_output):
    write_titled_blocks(cli, release_directory / "docs" / "automation.md")
    cli.write("a.txt", "text")
    cli.serve_model(call("read", path="a.txt"))
    assert expected_output in run_python(cli, script)


def assert_accepts_parameters(function, documented_signature):
    parameter_names = re.findall(r"(?:\(|, )\**(\w+):", documented_signature)
    current_names = list(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters)
    assert [name for name in current_names if name in parameter_names] == parameter_names, documented_signature


def test_every_member_in_the_released_api_reference_exists(release_directory):
    sections = re.findall(r"(?ms)^## (\w+)\n(.*?)(?=^## |\Z)", (release_directory / "docs/plugin-api.md").read_text())
    assert len(sections) == 17
    for class_name, text in sections:
        current_class = getattr(pi.testing if class_name == "Harness" else pi, class_name)
        for name, signature in re.findall(r"(?m)^- `(?:async )?(\w+)(.*?)`", text):
            if signature.startswith("("):
                assert_accepts_parameters(getattr(current_class, name), signature)
            else:
                assert hasattr(current_class, name) or name in current_class.__annotations__, f"{class_name}.{name}"


def test_every_released_hook_keeps_its_parameters(release_directory):
    hooks = re.findall(r"(?m)^def (pi_\w+)(.*)", (release_directory / "docs/hooks.md").read_text())
    assert len(hooks) == 24
    for name, signature in hooks:
        assert_accepts_parameters(getattr(hookspecs, name), signature)
