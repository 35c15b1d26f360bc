import gzip
import inspect
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks.chart import render_chart
from benchmarks.context import EVALUATION_FILES, Context, read_lines
from benchmarks.runner import main
from benchmarks.suites import SUITES, load_suite

PROJECT_ROOT = Path(__file__).parents[2]


@pytest.fixture
def data_directory(tmp_path, make_topic_corpus):
    """Generate two compressed corpus shards and the three evaluation datasets."""
    directory = tmp_path / "data"
    for name in ("corpus", "eval/similarity", "eval/analogy"):
        (directory / name).mkdir(parents=True)
    for index in range(2):
        text = "".join(" ".join(line) + "\n" for line in make_topic_corpus(seed=index))
        (directory / f"corpus/wiki-0{index}.txt.gz").write_bytes(gzip.compress(text.encode()))
    pairs = "".join(f"a{index} a{index + 1} 9\na{index} b{index} 1\n" for index in range(10))
    (directory / EVALUATION_FILES["ws353"]).write_text(pairs)
    (directory / EVALUATION_FILES["men"]).write_text(pairs)
    (directory / EVALUATION_FILES["analogy"]).write_text(": topics\na0 a1 b0 b1\n")
    return directory


def test_runner_writes_results_and_continues_after_failed_suite(data_directory, tmp_path):
    output = tmp_path / "results.json"
    command = [sys.executable, "-m", "benchmarks", "code-length", "noise-tables"]
    command += ["--data", data_directory, "--output", output, "--modes", "sg-ns"]
    process = subprocess.run(command, cwd=PROJECT_ROOT, capture_output=True, text=True)

    assert process.returncode == 1
    assert "matches stream/un-debates/*.txt*" in process.stderr
    assert "| mode | noise | seconds | ws353 | men | analogy |" in process.stdout
    results = json.loads(output.read_text())
    assert results["machine"]["cpu_count"] >= 1
    assert results["versions"]["numba"]
    assert results["suites"]["code-length"]["status"] == "failed"
    suite = results["suites"]["noise-tables"]
    assert suite["status"] == "passed"
    assert [record["noise"] for record in suite["records"]] == ["alias", "reservoir"]
    assert all(record["ws353"] > 0.5 for record in suite["records"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--scale", "0"], "--scale must be greater than 0"),
        (["--output", __file__], "already exists"),
        (["--output", "missing/results.json"], "missing is not a directory"),
        (["--chart", "chart.svg"], "requires the training suite"),
        (["--fasttext", "missing/fasttext"], "is not an executable"),
    ],
)
def test_runner_rejects_invalid_arguments(arguments, message, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["diff", "--data", str(tmp_path), *arguments])
    assert message in capsys.readouterr().err


def test_every_suite_is_importable_and_documented():
    manual = (PROJECT_ROOT / "docs/benchmarks.md").read_text("utf8")
    for name in SUITES:
        assert inspect.isgeneratorfunction(load_suite(name))
        assert f"`{name}`" in manual


def test_context_truncates_each_shard_by_scale(data_directory, tmp_path):
    context = Context(data_directory, tmp_path, tmp_path, scale=0.1)
    assert len(read_lines(context.prepare_wikipedia())) == 400


def test_chart_marks_timeouts_and_omits_failures():
    job = {"mode": "sg-ns", "token_count": 16_200_000, "vector_size": 100, "epochs": 5}
    records = [
        job | {"trainer": "growvec", "status": "finished", "seconds": 10, "time_ratio": 1},
        job | {"trainer": "fastText", "status": "timeout", "seconds": 42, "time_ratio": 4.2},
        job | {"trainer": "word2vec.c", "status": "failed", "seconds": None, "time_ratio": None},
    ]
    labels = [element.text for element in ElementTree.fromstring(render_chart(records))]
    assert "16M tokens" in labels[0]
    assert "> 42 s (4.2\N{MULTIPLICATION SIGN})" in labels
    assert "word2vec.c" not in labels
