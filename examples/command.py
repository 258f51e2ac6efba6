"""A slash command: `/explain` asks for whom, then sends a prompt."""

from pi import Command, Context, hookimpl


async def explain(topic: str, ctx: Context) -> str | None:
    reader = await ctx.ui.select("For whom?", ["a newcomer", "a maintainer"])
    return reader and f"Explain {topic or 'this project'} to {reader}."


@hookimpl
def pi_commands() -> list[Command]:
    return [Command("explain", "Explain a part of the project", explain, "[topic]")]
