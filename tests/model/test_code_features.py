import numpy as np
from model.x86_blocks import ISA, random_code

from pocsnet.model.code_features import code_inputs
from pocsnet.model.inputs import batches, padded_widths


def inputs_of(instructions):
    n = len(instructions)
    return code_inputs([instructions], [None], ISA, np.zeros((1, n, n), bool))


def test_a_pc_relative_displacement_is_invisible():
    near = ISA.decode(bytes.fromhex("488b0510000000" + "488d3d09000000" + "c705f0ffffff07000000"))
    far = ISA.decode(bytes.fromhex("488b0500000000" + "488d3d00001000" + "c7052000000007000000"))
    for one, other in zip(inputs_of(near), inputs_of(far), strict=True):
        np.testing.assert_array_equal(one, other)


def test_immediates_and_displacements_are_visible():
    for one, other in (("b801000000", "b802000000"), ("8b4508", "8b4510")):
        tokens = [inputs_of(ISA.decode(bytes.fromhex(code))).tokens for code in (one, other)]
        assert not np.array_equal(*tokens)


def test_features_move_with_their_instruction():
    rng = np.random.default_rng(0)
    instructions, order = ISA.decode(random_code(rng, 9)), rng.permutation(9)
    plain, moved = inputs_of(instructions), inputs_of([instructions[i] for i in order])
    for name in ("anchors", "numbers", "tokens"):
        np.testing.assert_array_equal(getattr(plain, name)[0, order], getattr(moved, name)[0])
    np.testing.assert_array_equal(plain.relations[0, order][:, order], moved.relations[0])


def test_batches_hold_each_block_once_with_little_padding():
    lengths = np.random.default_rng(0).permutation(np.arange(1, 300))
    found = list(batches(lengths, 200))
    assert sorted(np.concatenate([blocks for _, blocks in found])) == list(range(len(lengths)))
    assert all((lengths[blocks] <= width).all() for width, blocks in found)
    assert (padded_widths(lengths) < 1.25 * lengths).all()
