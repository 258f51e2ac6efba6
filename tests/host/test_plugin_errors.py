"""Errors in a plugin's code are reported with the plugin's name."""

import pytest

from pi import Flag, hookimpl


async def test_invalid_settings_table_or_flag_is_attributed_to_its_plugin(pi):
    class InvalidPlugin:
        """Declares an invalid settings table and an invalid flag name."""

        @hookimpl
        def pi_settings(self):
            return {"tidy": 3}

        @hookimpl
        def pi_flags(self):
            return [Flag("--loud")]

    pi.use(InvalidPlugin())
    assert (await pi.run("go", "fine")).text == "fine"
    settings_failure, flags_failure = pi.take_failures()
    assert settings_failure.startswith("Plugin 'InvalidPlugin' failed in pi_settings")
    assert "without leading dashes" in flags_failure


@pytest.mark.parametrize(
    ("source", "expected_error"),
    [
        ("@hookimpl\ndef pi_tool_cal(call): pass", "Did you mean pi_tool_call?"),
        ("def pi_tool_call(call): pass", "pi_tool_call is not marked @hookimpl"),
        ("@hookimpl\ndef pi_tool_call(cal): pass", "cal"),
        ("@hookimpl\ndef pi_tool_call(*, call): pass", "keyword-only"),
        ("import missing_library", "missing_library"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
    ],
)
async def test_invalid_file_plugin_is_reported_and_blocks_all_tools(pi, source, expected_error):
    pi.write(pi.agent_dir / "extensions" / "guard.py", f"from pi import hookimpl\n{source}\n")
    assert "No tool runs" in (await pi.call("bash", command="echo hi")).text
    [failure] = pi.take_failures()
    assert "'guard'" in failure
    assert expected_error in failure


async def test_function_without_the_tool_decorator_is_reported(pi):
    @hookimpl
    def pi_tools():
        return [lambda: None]

    pi.use(pi_tools)
    await pi.run()
    assert "Mark it @tool" in pi.take_failures()[0]
