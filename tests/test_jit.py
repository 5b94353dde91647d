"""The kernel cache serves the code that the source describes, or none."""

import gc
import importlib
import sys

import pytest

HEADER = """
from typing import NamedTuple
import numpy as np
from numba.extending import intrinsic, overload
from pocsnet.jit import fused, kernel, numeric
"""
CALLEE = "@fused\ndef g(): return {}"
INTRINSIC = """
@intrinsic
def g(_):
    from numba import int64
    return int64(), lambda context, builder, *_: context.get_constant(int64, VALUE)
VALUE = {}
"""
# How the kernel `f` imports the other module, what it returns, and that module, for a value.
DEPENDENCIES = {
    "callee": ("from sample.other import g", "g()", CALLEE),
    "relative import": ("from .other import g as h", "h()", CALLEE),
    "attribute": ("import sample.other", "sample.other.g()", CALLEE),
    "constant": ("from sample import other", "other.N", "N = {}"),
    "array": ("from sample.other import *", "A[1500]", "A = np.zeros(3000, int); A[1500] = {}"),
    "default": ("from .other import g", "g()", "@fused\ndef g(x={}): return x"),
    "closure": (
        "from .other import g",
        "g()",
        "def make(x): return fused(lambda: x)\ng = make({})",
    ),
    "comprehension": ("from .other import N", "[N for _ in range(1)][0]", "N = {}"),
    "many names": (
        "from .other import *",
        " + ".join(f"N{number}" for number in range(130)),
        " = ".join(f"N{number}" for number in range(129)) + " = 0; N129 = {}",
    ),
    "field order": (
        "from .other import P",
        "P(1, 2).a",
        "P = NamedTuple('P', [(name, int) for name in ('ab' if {} == 1 else 'ba')])",
    ),
    "intrinsic": ("from .other import g", "g()", INTRINSIC),
    "overload": ("from .other import g", "g()", "def g(): ...\noverload(g)(lambda: lambda: {})"),
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes a package of two modules, and imports its kernel as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "sample").mkdir()

    def forget():
        for name in ("sample", "sample.main", "sample.other"):
            sys.modules.pop(name, None)

    def load(imports, result, other, parameters=""):
        main = f"{imports}\n@kernel\ndef f({parameters}): return {result}\n"
        (tmp_path / "sample/main.py").write_text(HEADER + main)
        (tmp_path / "sample/other.py").write_text(HEADER + other)
        forget()
        importlib.invalidate_caches()
        return importlib.import_module("sample.main").f

    yield load
    forget()


def outcome(kernel, *arguments):
    return kernel(*arguments), "loaded" if kernel.stats.cache_hits else "compiled"


@pytest.mark.parametrize("name", DEPENDENCIES)
def test_a_kernel_notices_a_change_in_what_it_reaches(load, name):
    imports, result, other = DEPENDENCIES[name]
    outcomes = [outcome(load(imports, result, other.format(value))) for value in (1, 1, 2)]
    assert outcomes == [(1, "compiled"), (1, "loaded"), (2, "compiled")]


def test_a_kernel_notices_a_change_in_the_fields_of_its_argument(load):
    for value in (1, 2):
        kernel = load(
            "import sample.other", "p.a", DEPENDENCIES["field order"][2].format(value), "p"
        )
        assert kernel(sys.modules["sample.other"].P(1, 2)) == value


def test_an_edit_that_no_kernel_reaches_compiles_nothing(load):
    imports, result, other = DEPENDENCIES["callee"]
    load(imports, result, other.format(1))()
    edited = "# a comment\nLIMIT = 3\ndef parse(): return LIMIT\n" + other.format(1)
    assert outcome(load(imports, result, edited)) == (1, "loaded")


def test_a_kernel_serves_both_python_and_other_kernels(load):
    parts = ("from .other import g", "g(x) + 1", "@numeric\ndef g(x): return 2 * x", "x")
    for how in ("compiled", "loaded"):
        caller, called = load(*parts), sys.modules["sample.other"].g
        assert [outcome(called, 3), outcome(caller, 3)] == [(6, how), (7, how)]
    assert caller(0.25) == 1.5
    assert gc.isenabled()


def test_a_callee_can_print_and_raise(load, capsys):
    other = "@kernel\ndef g(x):\n print(x)\n raise ValueError(x)"
    for _ in ("compiled", "loaded"):
        with pytest.raises(ValueError, match="5"):
            load("from .other import g", "g(x)", other, "x")(5)
    assert capsys.readouterr().out == "5\n5\n"


def test_code_compiled_from_a_reassigned_global_is_not_stored(load):
    parts = ("from sample import other", "other.N", "N = 1", "x")
    kernel = load(*parts)
    kernel(0)
    sys.modules["sample.other"].N = 2
    assert kernel(0.0) == 2
    assert outcome(load(*parts), 0.0) == (1, "compiled")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:100],
        lambda data: data[:1000] + bytes([data[1000] ^ 1]) + data[1001:],
    ],
    ids=["empty", "cut", "one bit"],
)
def test_a_damaged_cache_is_rebuilt(load, tmp_path, damage):
    load("", "7", "")()
    (file,) = tmp_path.glob("cache/*/*")
    file.write_bytes(damage(file.read_bytes()))
    assert [outcome(load("", "7", "")) for _ in range(2)] == [(7, "compiled"), (7, "loaded")]


def test_a_cache_that_cannot_be_written_only_costs_time(load, tmp_path):
    load("", "7", "")()
    (file,) = tmp_path.glob("cache/*/*")
    file.unlink()
    file.mkdir()
    assert outcome(load("", "7", "")) == (7, "compiled")
