"""The list of commands."""

from importlib import import_module

import typer

# Each has a module of its name, with a function of that name or else an `app` of subcommands.
COMMANDS = "schedule check explain cc cpus dataset train evaluate reproduce".split()


def app_for(first_word: str) -> typer.Typer:
    """The application. If the word names a command, the others are not even loaded."""
    app = typer.Typer(
        help="Reorder assembly for a CPU, and prove that it still does the same.",
        callback=lambda: None,  # without one, a lone command would lose its name
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # loading Rich would double the time of --help
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in [first_word] if first_word in COMMANDS else COMMANDS:
        module = import_module(f"pocsnet.cli.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command()(getattr(module, name))
    return app
