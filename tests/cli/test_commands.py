import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from growvec import KeyedVectors, Word2Vec

GROWVEC = [sys.executable, "-m", "growvec"]


@pytest.fixture
def run_command(run_main, write_corpus_file, make_topic_corpus):
    write_corpus_file(make_topic_corpus(), "old.txt")
    write_corpus_file(make_topic_corpus("x"), "new.txt")
    Word2Vec("old.txt", vector_size=16, sample=0).save("model.gv")
    return run_main


@pytest.mark.parametrize("flags", ["", "--hs", "--cbow", "--cbow --hs"])
def test_commands_train_update_and_query(run_command, flags):
    summary = run_command(f"train old.txt -o m.gv --vector-size 16 --sample 0 {flags}")
    assert "20,000 tokens, 80 new words, loss" in summary
    assert run_command("update m.gv new.txt --json")["new_words"] == 20
    assert [row[0] for row in run_command("similar m.gv X1 -n 3").splitlines()] == ["x"] * 3
    assert run_command("analogy m.gv a1 b1 a2 --json")[0]["word"][0] == "b"
    properties = run_command("info m.gv --json")
    assert (properties["words"], properties["sg"], properties["hs"]) == (
        100,
        "cbow" not in flags,
        "hs" in flags,
    )


def test_train_command_matches_python_api(run_command, serialize_model):
    run_command("train old.txt new.txt -o m.gv --workers 1 --cbow --ns-exponent -0.5")
    model = Word2Vec([Path("old.txt"), Path("new.txt")], workers=1, sg=False, ns_exponent=-0.5)
    assert Path("m.gv").read_bytes() == serialize_model(model)


def test_update_with_output_leaves_source_model(run_command):
    run_command("update model.gv new.txt -o next.gv")
    assert (len(KeyedVectors.load("model.gv")), len(KeyedVectors.load("next.gv"))) == (80, 100)


def test_update_replays_history_and_empties_replay_buffer(run_command):
    assert run_command("info model.gv --json")["replay_pairs"] > 0
    assert (
        run_command("update model.gv new.txt --history old.txt --replay-memory 0 --json")["moved"]
        > 0
    )
    assert run_command("info model.gv --json")["replay_pairs"] == 0


def test_update_reports_tree_policy_results(run_command):
    run_command("train old.txt -o m.gv --hs --vector-size 16")
    assert "as history" in run_command("update m.gv new.txt --tree rebuild", exit_code=1)
    assert run_command("update m.gv new.txt --tree fixed -o fixed.gv --json")["changed_codes"] == 0
    report = run_command("update m.gv new.txt --tree rebuild --history old.txt --json")
    assert report["code_length"] == pytest.approx(report["huffman_length"])
    assert report["changed_codes"] and report["affected_nodes"] and report["new_words"] == 20


def test_remove_deletes_known_words_only(run_command):
    assert "'zebra' is not" in run_command("remove model.gv a1 zebra", exit_code=1)
    assert run_command("remove model.gv A1 a2 --json") == {"removed": 2, "words": 78}
    assert "a1" not in KeyedVectors.load("model.gv")


def test_update_reports_empty_corpus(run_command):
    before = Path("model.gv").read_bytes()
    Path("quiet.txt").touch()
    assert "nothing changed" in run_command("update model.gv quiet.txt")
    assert Path("model.gv").read_bytes() == before


def test_export_selects_format(run_command):
    for command_line in ("v.txt", "v.bin", "v.vec --format word2vec-binary"):
        run_command(f"export model.gv {command_line}")
    header, first, *_ = Path("v.txt").read_text().splitlines()
    assert (header, len(first.split())) == ("80 16", 17)
    assert Path("v.bin").read_bytes() == Path("v.vec").read_bytes() != Path("v.txt").read_bytes()


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("update model.gv new.txt missing.txt", "missing.txt"),
        ("update old.txt new.txt", "old.txt is not a growvec model"),
        ("update model.gv new.txt -o old.txt", "exists"),
        ("train old.txt -o model.gv", "--force"),
        ("train old.txt -o old.txt --force", "also an input"),
        ("train old.txt -o no/m.gv", "cannot write no/m.gv"),
        ("train old.txt -o m.gv --min-count 9999", "no word reaches min_count=9999"),
        ("train old.txt -o m.gv --window 0", "window must be"),
        ("train old.txt -o m.gv --hs --negative 5", "not both"),
        ("similar model.gv zebra", "'zebra' is not in the vocabulary"),
        ("update model.gv new.txt --history gone.txt", "gone.txt"),
        ("export model.gv model.gv", "is a growvec model"),
        ("export model.gv model.gv --force", "also an input"),
        ("export model.gv v.parquet.gz", "remove .gz"),
    ],
)
def test_command_failure_names_cause_and_changes_no_file(run_command, command_line, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in run_command(command_line, exit_code=1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "command_line",
    ["similar URL a", "import URL -o m.gv", "diff model.gv URL", "export model.gv v --since URL"],
)
def test_url_argument_is_rejected_without_its_credentials(run_command, command_line):
    message = run_command(command_line.replace("URL", "s3://user:secret@bucket/v.txt"), exit_code=1)
    assert "is a URL (s3://...)" in message and "secret" not in message


def test_similar_accepts_integer_tokens(run_command):
    Word2Vec([[10, 20]] * 5).save("m.gv")
    assert run_command("similar m.gv 10 --json")[0]["word"] == 20


def test_similar_escapes_control_characters(run_command):
    Word2Vec([["a", "\x1b[2J"]] * 5).save("m.gv")
    assert run_command("similar m.gv a").startswith("\\x1b[2J\t")


def test_train_from_pipe_matches_file(run_command):
    command = [*GROWVEC, "train", "-", "-o", "piped.gv", "--workers", "1"]
    run_command("train old.txt -o m.gv --workers 1")
    result = subprocess.run(command, input=Path("old.txt").read_bytes(), capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    assert Path("piped.gv").read_bytes() == Path("m.gv").read_bytes()


def test_first_run_logs_compilation(run_command):
    command = [*GROWVEC, "train", "old.txt", "-o", "m.gv"]
    empty_cache_environment = os.environ | {"NUMBA_CACHE_DIR": "no-kernels-yet"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=empty_cache_environment) as process:
        first_line = process.stderr.readline()
        process.kill()
    assert first_line.startswith(b"compiling kernels")


def test_update_shows_progress_bar_on_terminal(run_command):
    controller, terminal_descriptor = pty.openpty()
    command = [*GROWVEC, "update", "model.gv", "new.txt"]
    output = b""
    with subprocess.Popen(command, stderr=terminal_descriptor, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal_descriptor)
        with suppress(OSError), os.fdopen(controller, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                output += data
    assert all(part in output for part in (b"training", b"100%", b"tokens/s", b"0:00:00"))


def test_query_commands_do_not_import_numba(run_command):
    script = (
        "import sys; from growvec.cli.app import main\n"
        "for line in 'similar model.gv a1', 'info model.gv', 'export model.gv v':\n"
        "    assert main(line.split()) == 0\n"
        "sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_demo_prints_new_and_changed_words(run_command):
    output = run_command("demo")
    assert "nuclear" in output.partition("frequent new words")[2]
    assert output.count("before:") == output.count("after:") == 5


def test_remove_counts_each_token_once(run_command):
    Path("rare.txt").write_text("a3 zebra a4 zebra\n")
    run_command("update model.gv rare.txt")
    assert run_command("remove model.gv A1 a1 zebra Zebra --json") == {"removed": 2, "words": 79}
