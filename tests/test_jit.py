import os
import shutil
import subprocess
import sys

from pocsnet import jit


def test_a_cached_kernel_notices_a_change_in_its_callee(tmp_path):
    package = tmp_path / "pocsnet"
    package.mkdir()
    shutil.copy(jit.__file__, package)
    (package / "__init__.py").touch()
    header = "from pocsnet.jit import kernel\n"
    (package / "caller.py").write_text(
        f"{header}from pocsnet.callee import g\n@kernel\ndef f(): return g()\n"
    )

    def run(value):
        (package / "callee.py").write_text(f"{header}@kernel\ndef g(): return {value}\n")
        code = "from pocsnet.caller import f; print(f(), sum(f.stats.cache_hits.values()))"
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        command = [sys.executable, "-B", "-c", code]
        return subprocess.check_output(command, env=environment, text=True).split()

    assert [run(1), run(1), run(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
