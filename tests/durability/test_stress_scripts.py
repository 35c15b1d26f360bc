"""Run each stress script with a small number of trials."""

import subprocess
import sys
from pathlib import Path

import pytest

STRESS = Path(__file__).parents[2] / "stress"


@pytest.mark.parametrize(
    ("command_line", "expected_output"),
    [
        ("kills.py --trials 4", "leftover .draft"),
        ("bounds.py --trials 40 --sizes 1 4", "none out of bounds"),
        ("fuzz.py --trials 100", ", 0 crashes"),
    ],
)
def test_stress_script_passes_short_run(command_line, expected_output):
    process = subprocess.run(
        [sys.executable, *command_line.split()], cwd=STRESS, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert expected_output in process.stdout
