"""`pocsnet evaluate`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pocsnet.cli import arguments as shared
from pocsnet.cli.progress import tell
from pocsnet.errors import InputError
from pocsnet.report.text import shown
from pocsnet.training.recipe import Decode

if TYPE_CHECKING:
    from pocsnet.training.data.records import Split
    from pocsnet.training.evaluation import Scores

# The title and the format of each field.
_METRICS = {
    "blocks": ("blocks", ","),
    "accuracy": ("accuracy", ".1%"),
    "chance": ("chance", ".1%"),
    "kendall_tau": ("Kendall tau", ".3f"),
    "valid": ("valid", ".1%"),
    "violations": ("violations a block", ".3f"),
}
_CYCLES = {
    "blocks": ("blocks", ","),
    "shuffled": ("shuffled input", ".3f"),
    "compiler": ("compiler's order", ".3f"),
    "label": ("label's order", ".3f"),
    "proposed": ("network's order", ".3f"),
}


@click.command(short_help="Score a model on a data set.")
@click.argument("data", type=shared.PATH)
@click.option("--model", required=True, metavar="NAME|PATH", help="The model to score.")
@shared.choice("--decode", Decode, default=Decode.VALID, help="How a matrix becomes an order.")
@click.option(
    "--split", type=click.Choice(["train", "validation"]), help="Score only this side of the split."
)
@click.option("--length", type=click.IntRange(1), help="Score only blocks of this length.")
@click.option(
    "--cpu", metavar="NAME|FILE.toml", help="For a timing model, where labels name no CPU."
)
@shared.seed(help="Seeds the shuffle of each block.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def evaluate(
    data: Path,
    model: str,
    decode: Decode,
    split: str | None,
    length: int | None,
    cpu: str | None,
    seed: int,
    as_json: bool,
) -> None:
    """Score how well a model restores the labelled order of the shuffled blocks of DATA.

    The training and the validation blocks are scored apart. A timing model also gets cycles.
    """
    from pocsnet.model.inference import load_model
    from pocsnet.training import evaluation
    from pocsnet.training.data.records import Split, read_records
    from pocsnet.training.metrics import pooled
    from pocsnet.training.problem_sets import outdated_labels

    loaded, records = load_model(model), read_records(data, Split(split) if split else None)
    records = [record for record in records if length in (None, record.length)]
    if not records:
        raise InputError(f"{data}: there is no block to score")
    sides = evaluation.evaluate_splits(records, loaded, decode, cpu, seed)
    for warning in () if loaded.reads_code else outdated_labels(records, [cpu] if cpu else []):
        tell(warning)
    if as_json:
        splits = {
            name: metrics._asdict()
            | {"cycles": {cpu: one._asdict() for cpu, one in cycles.items()}}
            for name, (metrics, cycles) in sides.items()
        }
        both = pooled([side.metrics for side in sides.values()])
        print(json.dumps(both._asdict() | {"splits": splits}))
    else:
        print("\n".join(_table(sides)))


def _table(sides: Mapping["Split", "Scores"]) -> Iterator[str]:
    """A column for each side of the split. A figure over both would flatter a trained model."""

    def row(title: str, cells: Iterable[str]) -> str:
        return f"{title:<20}" + "".join(f"{cell:>12}" for cell in cells)

    yield row("", sides)
    for key, (title, style) in _METRICS.items():
        yield row(title, (format(getattr(side.metrics, key), style) for side in sides.values()))
    trusts = {cpu: one.trust for side in sides.values() for cpu, one in side.cycles.items()}
    for cpu, trust in trusts.items():
        yield f"\nsimulated cycles a block on {shown(cpu)} (model: {trust})"
        columns = [side.cycles.get(cpu) for side in sides.values()]
        for key, (title, style) in _CYCLES.items():
            yield row(title, (format(getattr(one, key), style) if one else "-" for one in columns))
