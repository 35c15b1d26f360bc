import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from growvec import KeyedVectors, evaluate
from growvec.cli.app import main


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory, base_model, make_zipf_corpus, update_model_copy):
    data_directory = tmp_path_factory.mktemp("reports")
    text = make_zipf_corpus(1, swaps=["w0", "w1"])
    base_model.save(data_directory / "old.gv")
    base_model.wv.export(data_directory / "old.bin")
    base_model.wv.export(data_directory / "old.vec")
    update_model_copy(text + [["\x1b[2J", "[red]"]] * 5).save(data_directory / "new.gv")
    (data_directory / "texts").mkdir()
    (data_directory / "texts/new.txt").write_text("\n".join(map(" ".join, text[:2400])))
    (data_directory / "pairs.txt").write_text("w2 w32 9\nw2 w3 1\nw4 w34 8\nw4 w5 2\nw4 unknown 2")
    return data_directory


@pytest.fixture
def run_command(data_directory, capsys, monkeypatch):
    monkeypatch.chdir(data_directory)

    def run_main(command_line, status=0):
        assert main(command_line.split()) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run_main


@pytest.mark.parametrize("other", ["new.gv", "--text texts/new.txt pairs.txt"])
def test_diff_prints_json(run_command, other):
    moved = json.loads(run_command(f"diff old.gv {other} --json -n 2"))["moved"]
    assert {change["word"] for change in moved} == {"w0", "w1"}


def test_diff_marks_noise_threshold_and_escapes_words(run_command, tmp_path):
    output = run_command(f"diff old.gv old.gv new.gv --html {tmp_path}/page.html")
    above, _, below = output.partition("noise begins here")
    assert {row.split()[0] for row in above.splitlines() if "before:" in row} == {"w0", "w1"}
    assert all(part in below for part in ("\\x1b[2J", "[red]", "Trajectory of w"))
    assert "\x1b" not in output
    assert (tmp_path / "page.html").read_text().startswith("<!doctype html>")


def test_diff_without_noise_threshold(run_command):
    output = run_command("diff old.bin new.gv -n 2")
    result = json.loads(run_command("diff old.bin new.gv --json"))
    assert {row.split()[0] for row in output.splitlines() if "before:" in row} == {"w0", "w1"}
    assert "with no noise line" in output
    assert "noise begins" not in output
    assert (result["noise_line"], result["moved"][0]["status"]) == (None, "ranked")


def test_evaluate_compares_multiple_models(run_command):
    command_line = "evaluate old.gv new.gv pairs.txt --against old.bin --held-out texts"
    pairs, loss = json.loads(run_command(f"{command_line} --json"))
    assert [score["model"] for score in pairs["scores"]] == ["old.gv", "new.gv", "old.bin"]
    assert pairs["scores"][0]["value"] == pairs["scores"][2]["value"] > 0.5
    before, after, vectors_only = (score["value"] for score in loss["scores"])
    assert (after < before, vectors_only) == (True, None)
    assert run_command(command_line).splitlines()[1].count("80%") == 3


def test_text_options_select_column_and_encoding(run_command, tmp_path):
    rows = Path("texts/new.txt").read_text().splitlines()
    (tmp_path / "t.csv").write_text("é;text\n" + "".join(f"é;{row}\n" for row in rows), "cp1252")
    table = f"{tmp_path}/*.csv --column text"
    held_out = "evaluate old.gv new.gv pairs.txt --held-out"
    assert run_command(f"{held_out} {table} --text-encoding cp1252") == run_command(
        f"{held_out} texts"
    )
    assert "--text-encoding" in run_command(f"{held_out} {table} --encoding cp1252", status=1)
    diff = "diff old.gv --workers 1 --text"
    assert run_command(f"{diff} {table} --encoding cp1252") == run_command(f"{diff} texts")


def test_held_out_file_object_is_read_for_every_model(base_model, data_directory):
    with (data_directory / "texts/new.txt").open("rb") as file:
        first, second = evaluate([base_model, base_model], held_out=file)[0].scores
    assert first.value == second.value == base_model.loss(data_directory / "texts")


def test_similar_accepts_multiple_words_filters_and_vector_files(run_command):
    wv = KeyedVectors.load("old.gv")
    best, *rest = (word for word, _ in wv.most_similar(["w2", "w32"], min_count=200))
    command_line = (
        f"similar old.gv w2 unknown w32 --ignore-missing --min-count 200 --exclude {best} -n 3"
    )
    actual = [
        (entry["word"], entry["count"])
        for entry in json.loads(run_command(f"{command_line} --json"))
    ]
    assert actual == [(word, wv.get_count(word)) for word in rest[:3]]
    assert run_command("analogy old.bin w2 w3 w32") == run_command("analogy old.gv w2 w3 w32")


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("diff old.gv", "two models"),
        ("diff old.gv gone.gv", "cannot read gone.gv"),
        ("diff old.gv new.gv --word unknown", "'unknown' is not in the vocabulary"),
        ("diff old.bin old.gv --html new.gv", "is a growvec model"),
        ("diff old.bin old.gv --html old.bin", "also an input"),
        ("diff old.gv --text texts --html texts/new.txt", "also an input"),
        ("diff old.gv --text t*/*.txt --html texts/new.txt", "also an input"),
        ("export old.bin old.bin", "also an input"),
        ("evaluate old.gv", "a test set or held-out text"),
        ("evaluate old.gv old.bin pairs.txt", "pass --against old.bin"),
        ("evaluate old.gv old.vec pairs.txt", "pass --against old.vec"),
        ("export old.gv v.csv", "use .parquet"),
        ("export old.gv v.TSV.gz", "use .parquet"),
        ("evaluate old.gv texts", "contains no test set"),
        ("evaluate old.gv pairs.txt --encoding klingon", "klingon"),
        ("similar old.bin w1 --min-count 5", "no counts"),
    ],
)
def test_failed_command_reports_cause_and_changes_no_file(run_command, command_line, message):
    def read_files():
        return {path: path.read_bytes() for path in Path().rglob("*.*")}

    before = read_files()
    assert message in run_command(command_line, status=1)
    assert read_files() == before


def test_reports_on_saved_models_do_not_import_numba(data_directory):
    script = (
        "import sys; from growvec.cli.app import main\n"
        "assert not any(main(line.split()) for line in sys.argv[1:]) and 'numba' not in sys.modules"
    )
    commands = "diff old.gv new.gv", "evaluate old.bin pairs.txt"
    subprocess.run([sys.executable, "-c", script, *commands], cwd=data_directory, check=True)


def test_output_escapes_unencodable_characters(tmp_path):
    (tmp_path / "v.txt").write_text("tea 1 0\ncafé 1 1", "utf-8")
    arguments = [sys.executable, "-m", "growvec", "similar", tmp_path / "v.txt", "tea"]
    output = subprocess.check_output(arguments, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert output.split() == [rb"caf\xe9", b"0.7071"]
