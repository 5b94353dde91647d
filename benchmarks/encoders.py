"""The seven encoders at an equal budget, at restoring a compiler's order of five instructions.

    python benchmarks/encoders.py DATA.parquet

Each gets the same blocks, steps, depth and learning rate, and the width that brings its encoder
nearest to the same number of weights. The scores are on the validation split.
"""

import argparse
import random
import tempfile
from pathlib import Path

from pocsnet.model.code_features import RELATION_BYTES
from pocsnet.model.inference import load_model
from pocsnet.model.kinds import Features
from pocsnet.training.data.records import Split, read_records
from pocsnet.training.encoders import ENCODERS, Shape
from pocsnet.training.evaluation import evaluate
from pocsnet.training.fitting import Setup, train
from pocsnet.training.recipe import HEADS, Architecture, Encoder, Recipe

LENGTH, DEPTH, WEIGHTS = 5, 3, 200_000
BLOCKS = {Split.TRAIN: 100_000, Split.VALIDATION: 20_000}


def weights_of(encoder: Encoder, width: int) -> int:
    network = ENCODERS[encoder](Shape(width, DEPTH, RELATION_BYTES, 0))
    return sum(parameter.numel() for parameter in network.parameters())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--encoder", type=Encoder, action="append", help="default: all")
    parser.add_argument("--steps", type=int, default=1000)
    arguments = parser.parse_args()
    records, sides = read_records(arguments.data), {}
    for split, count in BLOCKS.items():
        found = [r for r in records if r.length == LENGTH and r.split == split]
        sides[split] = random.Random(0).sample(found, min(count, len(found)))

    del records
    print("| Encoder | Width | Weights | Accuracy | Kendall tau | Chance |")
    print("|---|---|---|---|---|---|")
    for encoder in arguments.encoder or Encoder:
        widths = range(HEADS, 256, HEADS)
        width = min(widths, key=lambda width: abs(weights_of(encoder, width) - WEIGHTS))
        architecture = Architecture(Features.CODE, encoder, width, DEPTH)
        recipe = Recipe(steps=arguments.steps, batch=512 * LENGTH, rate=3e-3, weight_decay=0.1)
        with tempfile.TemporaryDirectory() as folder:
            train(sides[Split.TRAIN], architecture, recipe, Setup(Path(folder)))
            found = evaluate(sides[Split.VALIDATION], load_model(folder))
        print(
            f"| `{encoder}` | {width} | {weights_of(encoder, width):,} | {found.accuracy:.1%} "
            f"| {found.kendall_tau:.3f} | {found.chance:.1%} |"
        )


if __name__ == "__main__":
    main()
