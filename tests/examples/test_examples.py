import re
import runpy
from pathlib import Path

import pytest

from growvec import KeyedVectors, Word2Vec


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run_script(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        runpy.run_path(str(Path(__file__).parents[2] / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run_script


def test_nightly_news_lists_new_words(run_example, make_topic_corpus, write_corpus_file, tmp_path):
    model_path = tmp_path / "news.gv"
    run_example("nightly_news.py", model_path, write_corpus_file(make_topic_corpus("ab")))
    output = run_example("nightly_news.py", model_path, write_corpus_file(make_topic_corpus("bc")))
    assert "20 new words" in output
    assert len(re.findall(r"^c\d+:( c\d+){5}$", output, re.MULTILINE)) == 10
    assert len(KeyedVectors.load(model_path)) == 60


def test_nightly_news_accepts_empty_input(
    run_example, make_topic_corpus, write_corpus_file, tmp_path
):
    (tmp_path / "empty").mkdir()
    days = [([], 0), (make_topic_corpus("a"), 20), ([], 20), ([["unknown", "words"]], 20)]
    for lines, expected_word_count in days:
        for articles_path in write_corpus_file(lines), tmp_path / "empty":
            run_example("nightly_news.py", tmp_path / "news.gv", articles_path)
        assert len(KeyedVectors.load(tmp_path / "news.gv")) == expected_word_count


def test_growing_catalogue_recommends_within_category(run_example):
    lines = run_example("growing_catalogue.py").splitlines()
    assert len(lines) == 3
    for line in lines:
        assert "8 new items" in line
        assert len({item[0] for item in re.findall(r"\d{4}", line)}) == 1


def test_adapt_vectors_lists_new_and_moved_words(
    run_example, make_topic_corpus, write_corpus_file, tmp_path
):
    Word2Vec(make_topic_corpus("ab"), workers=1).wv.export(tmp_path / "original.bin")
    corpus = write_corpus_file(make_topic_corpus("bc", seed=1))
    output_path = tmp_path / "adapted.bin"
    output = run_example("adapt_vectors.py", tmp_path / "original.bin", corpus, output_path)
    assert len(re.findall(r"^new c\d+:", output, re.MULTILINE)) == 5
    assert len(re.findall(r"^moved b\d+:", output, re.MULTILINE)) == 5
    assert len(KeyedVectors.load_any(output_path)) == 60
