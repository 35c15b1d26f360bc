"""Send SIGKILL to `growvec update` at random times, and then retry it as a nightly job would.

After the kill, the path must contain the old model or the new one, byte for byte. After the retry,
it must contain the new one, and the directory must contain no temporary file.
"""

import argparse
import os
import random
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

from growvec import Word2Vec
from growvec.cli.app import main
from growvec.storage.files import get_sidecar_path


def start_command(command):
    """Fork, so that the signal arrives during the update and not during Python's startup."""
    if not (child_pid := os.fork()):
        try:
            for descriptor in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
            os._exit(main(command))
        finally:
            os._exit(70)
    return child_pid


def wait_for_save(model_path, child_pid):
    """Wait until the temporary file is larger than the one byte that tests for write access."""
    while not os.waitid(os.P_PID, child_pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        try:
            temporary_paths = get_sidecar_path(model_path, "draft").iterdir()
            if any(path.stat().st_size > 1 for path in temporary_paths):
                return
        except FileNotFoundError:
            pass


def run_trials(trial_count, directory):
    os.environ["SOURCE_DATE_EPOCH"] = "1700000000"
    rng = random.Random(1)
    outcomes = Counter()
    model_path = directory / "m.gv"
    corpus_path = directory / "new.txt"
    lines = [[f"w{rng.randrange(3000)}" for _ in range(10)] for _ in range(6000)]
    new_lines = [f"{' '.join(line)} x{index % 50}\n" for index, line in enumerate(lines[:2000])]
    corpus_path.write_text("".join(new_lines))
    Word2Vec(lines, workers=1, epochs=2).save(model_path)
    old_bytes = model_path.read_bytes()
    command = ["update", str(model_path), str(corpus_path), "--checkpoint", "0.001"]
    assert main(command) == 0
    new_bytes = model_path.read_bytes()
    model_path.write_bytes(old_bytes)
    start_time = time.monotonic()
    os.waitpid(start_command(command), 0)
    duration = time.monotonic() - start_time

    for trial in range(trial_count):
        model_path.write_bytes(old_bytes)
        child_pid = start_command(command)
        if trial % 2:
            time.sleep(rng.uniform(0, duration))
        else:
            wait_for_save(model_path, child_pid)
            time.sleep(rng.choice([0, 0.01]) * rng.random())
        os.kill(child_pid, signal.SIGKILL)
        if os.WIFSIGNALED(os.waitpid(child_pid, 0)[1]):
            outcomes["killed"] += 1
        assert model_path.read_bytes() in (old_bytes, new_bytes), f"trial {trial}: corrupt model"
        outcomes["old model" if model_path.read_bytes() == old_bytes else "new model"] += 1
        outcomes.update(f"leftover {path.suffix}" for path in directory.glob(".*"))
        assert os.waitpid(start_command(command), 0)[1] == 0, f"trial {trial}: the retry failed"
        assert model_path.read_bytes() == new_bytes, f"trial {trial}: the retry's model differs"
        paths = sorted(directory.iterdir())
        assert paths == [model_path, corpus_path], f"trial {trial}: unexpected files in {paths}"
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    with tempfile.TemporaryDirectory() as directory:
        outcomes = run_trials(parser.parse_args().trials, Path(directory))
    print(", ".join(f"{name}: {count}" for name, count in sorted(outcomes.items())))
