import subprocess
import sys
from pathlib import Path

import pytest

from growvec import Word2Vec


@pytest.fixture
def model_path(monkeypatch, tmp_path, make_topic_corpus, write_corpus_file):
    """Save m.gv in a working directory that also contains new.txt and other.txt."""
    monkeypatch.chdir(tmp_path)
    write_corpus_file(make_topic_corpus("x"), "new.txt")
    write_corpus_file(make_topic_corpus("y"), "other.txt")
    Word2Vec(make_topic_corpus(), vector_size=16, sample=0, workers=1).save("m.gv")
    return Path("m.gv")


@pytest.fixture
def start_command():
    """Start the command line in another process."""
    processes = []

    def start_process(command_line, prefix=(), **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        arguments = [*prefix, sys.executable, "-m", "growvec", *command_line.split()]
        processes.append(subprocess.Popen(arguments, bufsize=0, **pipes, **options))
        return processes[-1]

    yield start_process
    for process in processes:
        with process:
            process.kill()
