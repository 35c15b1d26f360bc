import gzip
import json
from pathlib import Path

import pytest

from growvec import KeyedVectors, Word2Vec
from growvec.cli.app import main
from growvec.storage.update_log import MAX_FINGERPRINTS, UpdateLog, UpdateRecord


@pytest.fixture
def run_command(model_path, capsys):
    def run_main(command_line):
        assert main([*command_line.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run_main


def test_repeated_update_counts_text_once(run_command, model_path):
    run_command("update m.gv new.txt")
    run_command("update m.gv other.txt")
    before = model_path.read_bytes()
    count = KeyedVectors.load(model_path).get_count("x1")
    Path("copy.gz").write_bytes(gzip.compress(Path("new.txt").read_bytes().replace(b"\n", b"\r\n")))
    for name in ("new.txt", "copy.gz"):
        assert run_command(f"update m.gv {name}")["learnt_before"] == "2023-11-14T22:13:20Z"
        assert model_path.read_bytes() == before
    assert run_command("update m.gv new.txt --again")["tokens"] == 20_000
    assert KeyedVectors.load(model_path).get_count("x1") == 2 * count


def test_reordered_text_has_different_fingerprint(run_command):
    for text in ("a1 a2 a3", "a1 a3 a2"):
        Path("day.txt").write_text(text)
        assert run_command("update m.gv day.txt")["tokens"] == 3


def test_repeated_pipe_input_is_detected(run_command, start_command):
    run_command("update m.gv new.txt")
    assert b"--again" in start_command("update m.gv -").communicate(Path("new.txt").read_bytes())[1]


def test_python_update_stores_fingerprint_only_with_once(model_path):
    loaded_model = Word2Vec.load(model_path)
    assert [loaded_model.update("new.txt").tokens for _ in range(2)] == [20_000] * 2
    assert not loaded_model._state.update_log.fingerprints
    assert [loaded_model.update("new.txt", once=True).tokens for _ in range(2)] == [20_000, 0]


def test_info_lists_updates(run_command, monkeypatch, capsys):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1800000000")
    run_command("update m.gv new.txt")
    assert [
        (u["time"], u["tokens"], u["new_words"]) for u in run_command("info m.gv")["updates"]
    ] == [
        ("2023-11-14T22:13:20Z", 20_000, 80),
        ("2027-01-15T08:00:00Z", 20_000, 20),
    ]
    main(["info", "m.gv"])
    assert capsys.readouterr().out.split()[-3:] == ["2027-01-15T08:00:00Z", "20,000", "20"]


def test_update_log_is_bounded_and_preserves_totals():
    log = UpdateLog()
    for batch in range(100_000):
        log.add_record(UpdateRecord(1_700_000_000, 7, 1, 1, planned=0))
        if batch % 5 == 0:
            log.add_fingerprint(batch)
    log = UpdateLog(log.get_arrays())
    assert sum(array.nbytes for array in log.get_arrays().values()) < 400_000
    assert sum(record.updates for record in log.records) == 100_000
    assert sum(record.tokens for record in log.records) == 700_000
    assert [*log.fingerprints] == [*range(0, 100_000, 5)][-MAX_FINGERPRINTS:]
