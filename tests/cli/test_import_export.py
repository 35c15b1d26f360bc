from pathlib import Path

import numpy as np
import pytest

from growvec import GrowvecError, KeyedVectors, Word2Vec


def make_vectors(**values):
    return KeyedVectors([*values], None, np.array([[v, 1] for v in values.values()], np.float32))


@pytest.fixture
def run_command(run_main):
    words = [f"{topic}{n}" for topic in "ab" for n in range(20)]
    rows = np.random.default_rng(0).normal(size=(len(words), 16)).astype(np.float32)
    KeyedVectors(words, np.full(len(words), 70), rows).save_word2vec_format("v.txt", "counts.txt")
    return run_main


def test_import_applies_counts_and_options(run_command):
    result = run_command("import v.txt -o m.gv --counts counts.txt --cbow --hs --limit 30 --json")
    assert result == {"words": 30, "vector_size": 16, "tokenizer": "words"}
    model = Word2Vec.load("m.gv")
    assert (model.sg, model.hs, model.rate, model.wv.get_count("a1")) == (False, True, 0.2, 70)


def test_import_requires_force_and_never_replaces_input(run_command):
    run_command("import v.txt -o m.gv")
    before = {name: Path(name).read_bytes() for name in ("m.gv", "v.txt", "counts.txt")}
    assert "--force" in run_command("import v.txt -o m.gv --limit 5", 1)
    assert "also an input" in run_command("import v.txt -o v.txt --force", 1)
    assert "also an input" in run_command(
        "import v.txt --counts counts.txt -o counts.txt --force", 1
    )
    assert "16 dimensions" in run_command("import v.txt -o m.gv --force --vector-size 100", 1)
    assert before == {name: Path(name).read_bytes() for name in before}
    assert "5 words" in run_command("import v.txt -o m.gv --limit 5 --force")


@pytest.mark.parametrize("flag", ["", "--freeze"])
def test_export_since_updates_external_index(
    run_command, write_corpus_file, make_topic_corpus, flag
):
    write_corpus_file(make_topic_corpus("ax", count=200), "new.txt")
    run_command("import v.txt -o m.gv --counts counts.txt --sample 0")
    run_command(f"update m.gv new.txt {flag}")
    run_command("remove m.gv b3")
    changes = run_command("export m.gv changes.bin --since v.txt --json")
    assert (len(changes["added"]), len(changes["moved"])) == (20, 0 if flag else 20)
    old, upserts, new = map(KeyedVectors.load_any, ("v.txt", "changes.bin", "m.gv"))
    assert len(upserts) == changes["words"]
    index = {word: wv[word].tobytes() for wv in (old, upserts) for word in wv}
    for word in changes["removed"]:
        del index[word]
    assert index == {word: new[word].tobytes() for word in new}
    assert run_command("export m.gv changes.bin --since v.txt").endswith("1 removed\nremoved\tb3\n")
    assert "also an input" in run_command("export m.gv v.txt --since v.txt", 1)


@pytest.mark.parametrize("format", ["word2vec", "word2vec-binary", "glove", "parquet", "npy"])
def test_export_since_without_changes_is_empty(run_command, format):
    assert run_command(f"export v.txt none --since v.txt --format {format} --json")["words"] == 0
    assert Path("none").exists()


def test_changes_since_detects_last_bit_and_matches_integer_ids(tmp_path):
    next_float = np.nextafter(np.float32(2), np.float32(3))
    assert make_vectors(a=1, b=next_float, c=3).changes_since(make_vectors(d=4, b=2, a=1)) == (
        ["c"],
        ["b"],
        ["d"],
    )
    ids = KeyedVectors([7, 8], None, make_vectors(a=1, b=2).vectors)
    ids.export(tmp_path / "ids.txt")
    assert ids.changes_since(tmp_path / "ids.txt") == ([], [], [])


def test_changes_since_rejects_invalid_baseline(tmp_path):
    wv = make_vectors(a=1)
    wv.export(tmp_path / "old.txt")
    with pytest.raises(GrowvecError, match="follows its updates"):
        wv.changes_since(wv)
    with pytest.raises(GrowvecError, match="3 dimensions"):
        wv.changes_since(KeyedVectors(["a"], None, np.ones((1, 3), np.float32)))
    with pytest.raises(GrowvecError, match="older vectors"):
        wv.export_changes(tmp_path / "old.txt", tmp_path / "old.txt")
