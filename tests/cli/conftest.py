import json

import pytest

from growvec.cli.app import main


@pytest.fixture
def run_main(capsys, monkeypatch, tmp_path):
    """Run a command line in `tmp_path`. Return its error, its parsed JSON or its output."""
    monkeypatch.chdir(tmp_path)

    def run_command_line(command_line, exit_code=0):
        assert main(command_line.split()) == exit_code
        stdout_text, stderr_text = capsys.readouterr()
        if exit_code:
            return stderr_text
        return json.loads(stdout_text) if "--json" in command_line else stdout_text

    return run_command_line
