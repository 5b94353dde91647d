"""The list of commands."""

import signal
from importlib import import_module

import click

# Each has a module of its name, with a command of that name.
COMMANDS = "schedule check explain cc cpus dataset train evaluate reproduce".split()


class _Commands(click.Group):
    """Loads only the command that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(import_module(f"pocsnet.cli.{cmd_name}"), cmd_name)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # Click's status would be 1, which means a failed check
            ctx.exit(128 + signal.SIGINT)


app = _Commands(
    help="Reorder assembly for a CPU, and prove that it still does the same.",
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
