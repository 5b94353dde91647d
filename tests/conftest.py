import os
import shutil

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for tests that import ONNX Runtime themselves
# With no GPU, kernels run in Triton's interpreter. This must precede any import of Triton.
if not (shutil.which("nvidia-smi") or os.environ.get("POCSNET_EMULATE")):
    os.environ.setdefault("TRITON_INTERPRET", "1")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*programs): runs these outside programs")
    config.addinivalue_line("markers", "gpu: needs a CUDA device, or its emulator")
    config.addinivalue_line("markers", "slow: takes the emulator too long for CI")


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        if missing := [program for program in marker.args if not shutil.which(program)]:
            pytest.skip(f"needs {', '.join(missing)}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI installs every tool, so a skip there means that a test silently stopped running."""
    report = yield
    if report.skipped and os.environ.get("POCSNET_NO_SKIPS") and "gpu" not in item.keywords:
        report.outcome = "failed"
    return report
