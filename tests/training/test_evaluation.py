import numpy as np
import pytest
from training.labelled import held_out, plain_records, randomly_labelled, sorted_records

from pocsnet.cpu import load_cpu
from pocsnet.cpu.names import SHIPPED
from pocsnet.errors import InputError
from pocsnet.model.inference import load_model
from pocsnet.model.kinds import Features
from pocsnet.training.data.records import Label, Record
from pocsnet.training.evaluation import evaluate
from pocsnet.training.examples import Block, block_of
from pocsnet.training.fitting import Setup, train
from pocsnet.training.metrics import decoded, measure
from pocsnet.training.paper import Layer, predict, train_paper
from pocsnet.training.recipe import Architecture, Decode, Encoder, Recipe


def is_at_chance(metrics):
    deviation = np.sqrt(metrics.chance * (1 - metrics.chance) / metrics.blocks)
    return abs(metrics.accuracy - metrics.chance) < 3.5 * deviation


def test_metrics_of_known_orders():
    # mov eax, 1; mov ecx, eax; mov edx, 2 has three valid orders.
    block = block_of(Record("x86_64", bytes.fromhex("b80100000089c1ba02000000"), 3))
    metrics = measure([block] * 3, np.array([[0, 1, 2], [2, 0, 1], [1, 0, 2]]))
    assert metrics == pytest.approx((3, 1 / 3, (0 + 2 / 3 + 1 / 3) / 3, 1 / 3, 2 / 3, 1 / 3))


def test_a_label_that_breaks_a_dependency_is_refused():
    record = Record("x86_64", bytes.fromhex("b80100000089c1"), 2, label=Label((1, 0), "stopwatch"))
    with pytest.raises(InputError, match=r"instruction 1 before 0 \(read after write of rax"):
        evaluate([record], load_model("default"))


def test_labels_for_a_cpu_file_need_that_file(tmp_path):
    (tmp_path / "mine.toml").write_text(
        (SHIPPED / "atom.toml").read_text().replace('"atom"', '"mine"')
    )
    label = Label(tuple(range(5)), "search", load_cpu(tmp_path / "mine.toml").name)
    records = [record._replace(label=label) for record in plain_records(4)]
    assert evaluate(records, load_model("default"), cpu=str(tmp_path / "mine.toml")).blocks == 4
    with pytest.raises(InputError, match="CPU 'mine'; give its file"):
        evaluate(records, load_model("default"))


def test_only_hungarian_decoding_can_break_a_dependency():
    plan, precedes = np.array([[0.1, 0.9], [0.9, 0.1]]), np.array([[False, True], [False, False]])
    assert list(decoded(plan, precedes, Decode.HUNGARIAN)) == [1, 0]
    assert list(decoded(plan, precedes, Decode.VALID)) == [0, 1]


def test_the_dependencies_shown_are_the_same_whichever_valid_order_was_stored():
    rng = np.random.default_rng(0)
    for record in plain_records(300, [5, 12]):
        shuffled = block_of(record).shuffled(rng)
        code = b"".join(instruction.code for instruction in shuffled.instructions)
        assert (block_of(record._replace(code=code)).precedes == shuffled.precedes).all()


@pytest.mark.parametrize("name", ["default", "gcc-x86"])
@pytest.mark.parametrize("decode", Decode)
def test_shipped_models_fall_to_chance_on_random_targets(name, decode):
    records = randomly_labelled(plain_records(800), stored=True)
    assert is_at_chance(evaluate(records, load_model(name), decode))


@pytest.mark.parametrize("features", Features)
@pytest.mark.parametrize("leaky", [False, True])
def test_training_finds_a_leak_of_random_targets_only_if_there_is_one(
    features, leaky, tmp_path, monkeypatch
):
    """An LSTM reads the input order, so it soon learns to copy a target that shows there."""
    if leaky:
        monkeypatch.setattr(Block, "shuffled", lambda block, rng: block)
    records = randomly_labelled(plain_records(1600), stored=True)
    architecture = Architecture(features, Encoder.LSTM, width=16, depth=1)
    recipe = Recipe(steps=100, batch=320, rate=0.01)
    train(records, architecture, recipe, Setup(tmp_path, "cpu"))
    assert is_at_chance(evaluate(held_out(records), load_model(str(tmp_path)))) != leaky


@pytest.mark.parametrize("layer", Layer)
def test_the_papers_network_learns_and_resumes_exactly(layer, tmp_path):
    blocks, rng = [block_of(record) for record in sorted_records(200)], np.random.default_rng(0)
    unbroken = train_paper(blocks, layer, tmp_path / "unbroken", epochs=5)
    train_paper(blocks, layer, tmp_path / "broken", epochs=4)
    resumed = train_paper(blocks, layer, tmp_path / "broken", epochs=5)
    shuffled = [block.shuffled(rng) for block in blocks]
    plans = predict(unbroken, shuffled)
    np.testing.assert_array_equal(predict(resumed, shuffled), plans)
    orders = [decoded(p, b.precedes, Decode.VALID) for p, b in zip(plans, shuffled, strict=True)]
    untouched = measure(shuffled, [np.arange(5)] * len(shuffled))
    assert measure(shuffled, orders).kendall_tau < 0.8 * untouched.kendall_tau
