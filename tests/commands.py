"""Running the command as a user does."""

import subprocess
import sys
from pathlib import Path

POCSNET = [sys.executable, "-m", "pocsnet"]
SHUFFLING = [sys.executable, str(Path(__file__).with_name("shuffling.py"))]
EXAMPLE = Path(__file__).parents[1] / "examples" / "blend.s"


def pocsnet(*words, status=0, program=POCSNET, **options):
    done = subprocess.run([*program, *map(str, words)], capture_output=True, timeout=600, **options)
    done.stderr = done.stderr.decode()
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done
