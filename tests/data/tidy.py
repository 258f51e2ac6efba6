from pi import Context, Deny, ToolCall, hookimpl, tool


@tool(read_only=True)
def word_count(text: str) -> str:
    """Count the words in a text."""
    return str(len(text.split()))


@hookimpl
def pi_tools():
    return [word_count]


@hookimpl
async def pi_tool_call(call: ToolCall, ctx: Context):
    if call.name == "bash" and "--no-verify" in call.args["command"]:
        return Deny("Commit hooks must run here.")
