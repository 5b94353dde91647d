"""The list of commands."""

import typer

from pocsnet.cli import cpus, dataset
from pocsnet.cli.cc import cc
from pocsnet.cli.check import check
from pocsnet.cli.evaluate import evaluate
from pocsnet.cli.explain import explain
from pocsnet.cli.reproduce import reproduce
from pocsnet.cli.schedule import schedule
from pocsnet.cli.train import train

app = typer.Typer(
    help="Reorder assembly for a CPU, and prove that it still does the same.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # loading Rich would double the time of --help
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(schedule)
app.command()(check)
app.command()(explain)
app.command()(cc)
app.add_typer(cpus.app, name="cpus")
app.add_typer(dataset.app, name="dataset")
app.command()(train)
app.command()(evaluate)
app.command()(reproduce)
