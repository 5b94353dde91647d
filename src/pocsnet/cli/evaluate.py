"""`pocsnet evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from pocsnet.errors import InputError
from pocsnet.training.recipe import Decode


def evaluate(
    data: Annotated[Path, Argument(help="A data set from `pocsnet dataset`.")],
    model: Annotated[str, Option(metavar="NAME|PATH", help="The model to score.")],
    decode: Annotated[Decode, Option(help="How a matrix becomes an order.")] = Decode.VALID,
    split: Annotated[
        Literal["train", "validation"] | None, Option(help="Score only this side of the split.")
    ] = None,
    length: Annotated[int | None, Option(min=1, help="Score only blocks of this length.")] = None,
    cpu: Annotated[
        str | None,
        Option(metavar="NAME|FILE.toml", help="For a timing model, where labels name no CPU."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="Seeds the shuffle of each block.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score how well a model restores the labelled order of shuffled blocks."""
    from pocsnet.model.inference import load_model
    from pocsnet.training import evaluation
    from pocsnet.training.data.records import Split, read_records

    loaded, records = load_model(model), read_records(data, Split(split) if split else None)
    records = [record for record in records if length in (None, record.length)]
    if not records:
        raise InputError(f"{data}: there is no block to score")
    metrics = evaluation.evaluate(records, loaded, decode, cpu, seed)
    if as_json:
        print(json.dumps(metrics._asdict()))
        return
    print(f"blocks       {metrics.blocks:,}")
    print(f"accuracy     {metrics.accuracy:.1%}")
    print(f"chance       {metrics.chance:.1%}")
    print(f"Kendall tau  {metrics.kendall_tau:.3f}")
    print(f"valid        {metrics.valid:.1%}")
    print(f"violations   {metrics.violations:.3f} a block")
