import json
import sys

import pytest
from commands import EXAMPLE, pocsnet
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training.labelled import plain_records

from pocsnet.cli.evaluate import evaluate
from pocsnet.cli.train import train
from pocsnet.errors import InputError
from pocsnet.model.kinds import Features
from pocsnet.training.checkpoints import read_checkpoint
from pocsnet.training.data.records import Record, Split, write_records
from pocsnet.training.recipe import Mode

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
SMALL = ["--steps", 10, "--batch", 100, "--width", 16, "--depth", 1, "--device", "cpu"]
ARM_BLOCK = Record("aarch64", bytes.fromhex("0004009121040091"), 2)


@pytest.fixture
def data(tmp_path):
    write_records(tmp_path / "blocks.parquet", plain_records(120, [5, 9]))
    return tmp_path / "blocks.parquet"


def test_two_processes_train_a_model_that_schedules_and_scores(data, tmp_path):
    run, program = tmp_path / "run", [*TORCHRUN, "-m", "pocsnet"]
    options = ["--mode", "reinforcement", "--cpu", "atom", *SMALL]
    done = pocsnet("train", data, "-o", run, *options, program=program)
    assert done.stderr.count("step 10: ") == 1
    assert read_checkpoint(run / "checkpoint.safetensors").settings["processes"] == 2
    assert len(EventAccumulator(str(run / "logs")).Reload().Scalars("saving")) == 10

    options = ["--cpu", "cortex-a55", "--effort", 0, "--model", run]
    scheduled = pocsnet("schedule", EXAMPLE, *options).stdout
    assert scheduled != EXAMPLE.read_bytes()
    assert sorted(scheduled.splitlines()) == sorted(EXAMPLE.read_bytes().splitlines())

    scores = json.loads(pocsnet("evaluate", data, "--model", run, "--json").stdout)
    assert set(scores) == {"blocks", "accuracy", "kendall_tau", "violations", "valid", "chance"}
    assert (scores["blocks"], scores["valid"], scores["violations"]) == (120, 1, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 20}, "multiple of 8"),
        ({"steps": 0}, "steps must be positive"),
        ({"rate": float("nan")}, "rate must be positive"),
        ({"sweeps": 0}, "1 or more sweeps"),
        ({"mode": Mode.REINFORCEMENT, "features": Features.CODE}, "needs timing features"),
        ({"mode": Mode.REINFORCEMENT, "cpu": ["cortex-a55"]}, "no block is for cortex-a55"),
        ({"cpu": ["atom"]}, "do not depend on a CPU"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(data, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train([data], tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([], "no block"),
        ([ARM_BLOCK._replace(split=Split.VALIDATION)], "training split"),
        ([ARM_BLOCK, *plain_records(1)], "one instruction set"),
    ],
)
def test_unusable_training_data_is_refused(data, tmp_path, records, message):
    write_records(data, records)
    with pytest.raises(InputError, match=message):
        train([data], tmp_path / "run")


def test_evaluation_selects_blocks_and_refuses_a_mismatch(data, capsys):
    evaluate(data, "default", split="validation", as_json=True)
    assert json.loads(capsys.readouterr().out)["blocks"] == 30
    with pytest.raises(InputError, match="no block to score"):
        evaluate(data, "default", length=7)
    with pytest.raises(InputError, match="does not run the x86_64 blocks"):
        evaluate(data, "default", cpu="cortex-a55")
    write_records(data, [ARM_BLOCK])
    with pytest.raises(InputError, match="x86_64 code, not aarch64"):
        evaluate(data, "gcc-x86")
