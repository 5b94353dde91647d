import json
import random
from collections import Counter

import numpy as np
import pytest
from matplotlib.image import imread

from pocsnet.errors import InputError
from pocsnet.training.data.records import Record
from pocsnet.training.examples import block_of
from pocsnet.training.reproduce.blocks import gather
from pocsnet.training.reproduce.experiment import Size, reproduce
from pocsnet.training.reproduce.latency import measure_latency

SIZE = Size(training=400, validation=50, epochs=2)


@pytest.fixture
def programs(tmp_path):
    """Ten programs from a compiler that loads five constants in the order of their registers."""
    rng = random.Random(0)
    folder = tmp_path / "programs"
    folder.mkdir()
    for number in range(10):
        rows = [
            "".join(f"{opcode}{rng.randrange(8):02x}000000" for opcode in "b8 b9 ba bb be".split())
            for _ in range(60)
        ]
        (folder / f"program{number}.csv").write_text("\n".join(rows))
    return folder


def test_the_sides_have_the_wanted_sizes_and_share_no_program(programs):
    records = gather([programs], 400, 50, 0, print)
    assert Counter(record.split for record in records) == {"train": 400, "validation": 50}
    assert len({(one.source, one.split) for one in records}) == len({one.source for one in records})


def test_a_lone_program_serves_both_sides_and_the_user_is_told(programs):
    messages = []
    records = gather([programs / "program0.csv"], 90, 10, 0, messages.append)
    assert Counter(record.split for record in records) == {"train": 54, "validation": 6}
    assert "one program" in messages[0]


def test_too_few_blocks_are_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="found only 0 blocks"):
        reproduce([tmp_path], tmp_path / "run", SIZE, 0, "cpu", print)
    assert not list(tmp_path.iterdir())


def test_a_users_own_report_is_not_overwritten(programs, tmp_path):
    (tmp_path / "report.md").write_text("mine")
    with pytest.raises(InputError, match=r"report\.md would be overwritten"):
        reproduce([programs], tmp_path, SIZE, 0, "cpu", print)


def test_the_experiment_learns_reports_and_resumes(programs, tmp_path, capfd):
    folder = tmp_path / "run"
    tables = reproduce([programs], folder, SIZE, 0, "cpu", print)
    results = json.loads((folder / "results.json").read_text())
    for scores in (results["sinkhorn"], results["popocs"]["20"]):
        assert scores["hungarian"]["chance"] == pytest.approx(1 / 120)
        assert scores["hungarian"]["kendall_tau"] < 0.35  # a guess has 0.5
    assert (
        f"| POPOCS @ 150 | {results['popocs']['150']['hungarian']['accuracy']:.1%} (39.4%)"
        in tables
    )
    assert tables in (folder / "report.md").read_text()
    assert [imread(path).std() > 0 for path in folder.glob("*.png")] == [True, True]

    (folder / "sinkhorn.safetensors").unlink()
    capfd.readouterr()
    assert reproduce([programs], folder, SIZE, 0, "cpu", print) == tables
    log = capfd.readouterr().out
    assert "sinkhorn: epoch" in log
    assert "popocs: epoch" not in log
    assert "mining" not in log
    with pytest.raises(InputError, match="a run with seed 0, not 1"):
        reproduce([programs], folder, SIZE, 1, "cpu", print)


@pytest.mark.needs("llvm-mca-22")
def test_only_valid_predictions_are_timed():
    products = block_of(Record("x86_64", bytes.fromhex("0fafc0") * 5, 5))  # imul eax, eax
    sums = block_of(Record("x86_64", bytes.fromhex("01c0") * 5, 5))  # add eax, eax
    kept, broken = np.arange(5), np.arange(5)[::-1]
    latency = measure_latency([products, sums, sums], [kept, kept, broken], print)
    assert latency.blocks == 2
    assert list(latency.means.values()) == pytest.approx([(15 + 5) / 2] * 3, abs=0.1)
