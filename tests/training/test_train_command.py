import json
import sys

import pytest
from commands import EXAMPLE, pocsnet
from safetensors.torch import save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training.labelled import plain_records

from pocsnet.asm.isa import get_isa
from pocsnet.cli.app import app
from pocsnet.cpu import load_cpu
from pocsnet.cpu.simulate import block_cycles
from pocsnet.errors import InputError
from pocsnet.model.kinds import Features
from pocsnet.training.checkpoints import CHECKPOINT, CPU_CHECKSUMS, FORMAT_KEY, read_checkpoint
from pocsnet.training.data.records import Label, Record, Split, write_records
from pocsnet.training.recipe import Mode

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
SMALL = ["--steps", 10, "--batch", 100, "--width", 16, "--depth", 1, "--device", "cpu"]
ARM_BLOCK = Record("aarch64", bytes.fromhex("0004009121040091"), 2)


def call(command, *words, **options):
    """Run a command in this process, so that its errors are raised."""
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    app.get_command(None, command)([*map(str, words), *flags], standalone_mode=False)


def train(data, output, **options):
    call("train", data, output=output, **options)


def evaluate(data, model, **options):
    call("evaluate", data, "--json", model=model, **options)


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
    keys = {"blocks", "accuracy", "kendall_tau", "violations", "valid", "chance"}
    assert (set(scores), set(scores["splits"]["train"])) == (keys | {"splits"}, keys | {"cycles"})
    assert (scores["blocks"], scores["valid"], scores["violations"]) == (120, 1, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 20}, "multiple of 8"),
        ({"steps": 0}, "steps must be positive"),
        ({"rate": float("nan")}, "rate must be positive"),
        ({"seed": 1 << 64}, "seed must be"),
        ({"entropy": -1}, "must not be negative"),
        ({"sweeps": 0}, "1 or more sweeps"),
        ({"mode": Mode.REINFORCEMENT, "features": Features.CODE}, "needs timing features"),
        ({"mode": Mode.REINFORCEMENT, "cpu": "cortex-a55"}, "no block is for cortex-a55"),
        ({"cpu": "atom"}, "do not depend on a CPU"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(data, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train(data, tmp_path / "run", **options)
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
        train(data, tmp_path / "run")


def test_evaluation_selects_blocks_and_refuses_a_mismatch(data, capsys):
    evaluate(data, "default", split="validation")
    assert json.loads(capsys.readouterr().out)["blocks"] == 30
    with pytest.raises(InputError, match="no block to score"):
        evaluate(data, "default", length=7)
    with pytest.raises(InputError, match="does not run the x86_64 blocks"):
        evaluate(data, "default", cpu="cortex-a55")
    write_records(data, [ARM_BLOCK])
    with pytest.raises(InputError, match="x86_64 code, not aarch64"):
        evaluate(data, "gcc-x86")


def test_each_split_is_scored_as_it_would_be_alone(data, capsys):
    evaluate(data, "default")
    evaluate(data, "default", split="validation")
    both, alone = map(json.loads, capsys.readouterr().out.splitlines())
    learnt, held = both["splits"].values()
    assert alone["splits"] == {"validation": held}
    assert both["accuracy"] == pytest.approx(0.75 * learnt["accuracy"] + 0.25 * held["accuracy"])
    call("evaluate", data, model="default")
    text = capsys.readouterr().out
    assert text.split()[:5] == ["train", "validation", "blocks", "90", "30"]
    assert "simulated cycles a block on atom (model: not checked against hardware)" in text


def test_a_timing_model_gets_the_cycles_of_each_order(data, capsys):
    code = bytes.fromhex("200040f9 0200008b 630c0091 84100091")  # ldr x0; add x2, x0, x0; add; add
    label = Label((0, 2, 3, 1), "search", "cortex-a55")
    write_records(data, [Record("aarch64", code, 4, label=label)])
    evaluate(data, "default")
    cycles = json.loads(capsys.readouterr().out)["splits"]["train"]["cycles"]["cortex-a55"]
    mined = get_isa("aarch64").decode(code)
    expected = block_cycles(load_cpu("cortex-a55"), [mined, [mined[n] for n in label.order]])
    assert [cycles["compiler"], cycles["label"]] == expected
    assert cycles["proposed"] == cycles["label"] < cycles["compiler"]
    evaluate(data, "default", decode="hungarian")
    assert json.loads(capsys.readouterr().out)["splits"]["train"]["cycles"] == {}


@pytest.mark.parametrize("name", ["default", "gcc-x86"])
def test_a_run_can_start_from_a_shipped_model(name, data, tmp_path, capsys):
    train(data, tmp_path / "run", start_from=name, steps=1, rate=1e-12, batch=20)
    evaluate(data, name, split="validation")
    evaluate(data, tmp_path / "run", split="validation")
    shipped, continued = capsys.readouterr().out.splitlines()
    assert shipped == continued


def test_a_start_that_cannot_be_used_is_refused(data, tmp_path):
    with pytest.raises(InputError, match="its width is 48"):
        train(data, tmp_path / "run", start_from="default", width=64)
    with pytest.raises(InputError, match="no model 'defualt'"):
        train(data, tmp_path / "run", start_from="defualt")
    train(data, tmp_path / "lstm", encoder="lstm", steps=1, width=8, depth=1)
    with pytest.raises(InputError, match="start from the folder"):
        train(data, tmp_path / "run", start_from=tmp_path / "lstm/model.onnx")


def test_a_folder_that_cannot_hold_the_run_is_refused(data, tmp_path):
    (tmp_path / "model.onnx").write_text("kept")
    for output, message in ((tmp_path, "overwritten"), (data, "a file"), (data / "\udcff", "UTF")):
        with pytest.raises(InputError, match=message):
            train(data, output, steps=1)
    assert (tmp_path / "model.onnx").read_text() == "kept"


def test_a_rerun_notices_another_start_or_an_edited_cpu_file(data, tmp_path):
    board, first, second = tmp_path / "board.toml", tmp_path / "first", tmp_path / "second"
    board.write_text('format = 1\nextends = "atom"\n')
    options = {"mode": Mode.REINFORCEMENT, "cpu": str(board), "steps": 1, "width": 8, "depth": 1}
    train(data, first, **options)
    for _ in range(2):
        train(data, second, start_from=first, **options)
    with pytest.raises(InputError, match="starting point"):
        train(data, first, start_from=second, **options)
    board.write_text(board.read_text() + "issue_width = 1")
    with pytest.raises(InputError, match="CPU checksum"):
        train(data, first, **options)

    # As release 0.1.0 wrote it, with a checksum that can no longer be computed.
    tensors, settings, progress = read_checkpoint(first / CHECKPOINT)
    del settings[CPU_CHECKSUMS]
    texts = {
        "settings": settings | {"CPU checksum": "0badc0de"},
        "progress": progress,
        FORMAT_KEY: 1,
    }
    save_file(tensors, tmp_path / "old", {key: json.dumps(one) for key, one in texts.items()})
    (tmp_path / "old").replace(first / CHECKPOINT)
    (first / "model.onnx").unlink()
    train(data, first, **options)
    assert (first / "model.onnx").exists()


def test_labels_for_one_cpu_never_pass_for_another(data, tmp_path):
    write_records(data, [ARM_BLOCK._replace(label=Label((1, 0), "search", "cortex-a55"))])
    with pytest.raises(InputError, match="labels are for cortex-a55"):
        train(data, tmp_path / "run", cpu="cortex-a53")
    with pytest.raises(InputError, match="labels are for cortex-a55"):
        evaluate(data, "default", cpu="cortex-a53")


def test_mixed_data_with_labels_from_a_cpu_file_can_be_scored(data, tmp_path, capsys):
    (tmp_path / "board.toml").write_text('format = 1\nextends = "cortex-a55"')
    labelled = ARM_BLOCK._replace(label=Label((1, 0), "search", "board"))
    write_records(data, [labelled, *plain_records(2)])
    with pytest.raises(InputError, match="give its file with --cpu"):
        evaluate(data, "default")
    evaluate(data, "default", cpu=str(tmp_path / "board.toml"))
    assert json.loads(capsys.readouterr().out)["blocks"] == 3
