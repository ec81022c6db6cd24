"""The tests can fail: each of these faults, put into a copy of the source, is caught."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FAULTS = {
    "the judge ignores the bound and the mask": (
        "service/judge.py",
        "rows = rows[self.threat.allows(self.originals[owners[rows]], pixels[rows])]",
        "pass",
        "oracle",
    ),
    "the judge keeps a farther example": ("service/judge.py", "distance < best.levels", "True", "oracle"),
    "the judge takes NaN for holding": ("service/judge.py", "answers.labels == INVALID", "False", "oracle"),
    "a declined image is a success": (
        "answers.py",
        "(self.labels != goals) & (self.labels >= 0)",
        "self.labels != goals",
        "oracle",
    ),
    "the meter overspends by a batch": (
        "oracle/local_dispatcher.py",
        "min(self._target.batch_size, self._ledger.remaining)",
        "self._target.batch_size",
        "oracle",
    ),
    "the meter pays twice within a batch": (
        "oracle/meter.py",
        "merging = math.isinf",
        "merging = math.isnan",
        "oracle",
    ),
    "discarded queries are refunded": (
        "oracle/journal.py",
        "DISCARDED, reserved=reserved",
        "DISCARDED, reserved=0",
        "oracle",
    ),
    "there is no last health check": ("service/service.py", 'self._check_health("last")', "pass", "health"),
    "checkpoints are not rolled back": ("service/health.py", "store.discard()", "pass", "health"),
    "the gate ignores the reference": ("runs/gate.py", 'if mode == "worst" else', "if False else", "gate"),
    "the gate ignores starving": ("runs/gate.py", "if effort.starved and", "if False and", "gate"),
    "the gate takes the forecast's high end": ("runs/gate.py", "if low >= least", "if high >= least", "gate"),
    "the gate passes a run that ran out of time": ("runs/gate.py", '"time": "ran out of time", ', "", "gate"),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught(tmp_path, fault):
    file, sound, faulty, tests = FAULTS[fault]
    path = shutil.copytree(ROOT / "src" / "feint", tmp_path / "feint") / file
    assert path.read_text().count(sound) == 1
    path.write_text(path.read_text().replace(sound, faulty))
    command = [sys.executable, "-m", "pytest", "-x", "-p", "no:cacheprovider", f"tests/test_{tests}.py"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True)
    assert done.returncode == pytest.ExitCode.TESTS_FAILED, done.stdout.decode()
