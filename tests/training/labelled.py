"""Small data sets whose labels follow a known rule, or none."""

import numpy as np
from model.x86_blocks import JNE, random_code

from pocsnet.orders.decoding import best_order
from pocsnet.orders.sampling import sample_orders
from pocsnet.training.data.records import Label, Record, Split
from pocsnet.training.examples import block_of


def plain_records(count, lengths=(5,), seed=0):
    """Every fourth block is for validation, and every third is a loop."""
    rng = np.random.default_rng(seed)
    sizes = [int(size) for size in rng.choice(lengths, count)]
    splits = [Split.TRAIN, Split.TRAIN, Split.TRAIN, Split.VALIDATION]
    return [
        Record("x86_64", random_code(rng, size), size, JNE, n % 3 == 0, "made up", splits[n % 4])
        for n, size in enumerate(sizes)
    ]


def sorted_records(count, lengths=(5,), seed=0):
    """Stored as by a compiler that sorts instructions by their bytes, as far as it may."""
    records = []
    for record in plain_records(count, lengths, seed):
        block = block_of(record)
        keys = [int.from_bytes(one.code[:2].ljust(2)) for one in block.instructions]
        order, _ = best_order(np.outer(np.arange(record.length), keys), block.precedes)
        records.append(record._replace(code=b"".join(block.instructions[i].code for i in order)))
    return records


def randomly_labelled(records, stored):
    """Draw each target uniformly. It is either `stored` as the block's code, or its label."""
    rng, result = np.random.default_rng(1), []
    for record in records:
        block = block_of(record)
        order = sample_orders(block.precedes, 1, rng)[0].tolist()
        code = b"".join(block.instructions[index].code for index in order)
        label = Label(tuple(order), "search", "atom")
        result.append(record._replace(code=code) if stored else record._replace(label=label))
    return result


def held_out(records):
    return [record for record in records if record.split == Split.VALIDATION]
