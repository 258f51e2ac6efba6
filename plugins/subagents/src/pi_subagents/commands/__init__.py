"""The slash commands. The lambdas defer each handler's import until it is called."""

from pi import Command
lazy from pi_subagents.commands.doctor import run_doctor_command
lazy from pi_subagents.commands.fleet import complete_fleet_command, run_fleet_command
lazy from pi_subagents.commands.watchdog import run_watchdog_command


def build_commands() -> list[Command]:
    return [
        Command(
            "subagents-fleet",
            "Watch, steer, answer, stop and resume subagents",
            lambda arguments, ctx: run_fleet_command(arguments, ctx),
            "[view|steer|reply|stop|resume ID [MESSAGE]]",
            complete=lambda prefix, ctx: complete_fleet_command(prefix, ctx),
        ),
        Command(
            "subagents-doctor",
            "Check the agents and their settings",
            lambda arguments, ctx: run_doctor_command(arguments, ctx),
            "[AGENT]",
        ),
        Command(
            "subagents-watchdog",
            "Show or switch the watchdog",
            lambda arguments, ctx: run_watchdog_command(arguments, ctx),
            "status|on|off",
            complete=lambda prefix, ctx: ("status", "on", "off"),
        ),
    ]
