"""Models of every format version remain loadable."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from growvec import KeyedVectors, Word2Vec
from growvec.cli.queries import describe_model
from growvec.storage.model_file import ConflictDetector, ModelFile, read_model
from growvec.storage.provenance import NO_INPUTS
from growvec.storage.schema import ARRAY_SPECS, FORMAT_VERSION
from growvec.storage.tensor_file import read_header

FORMATS = Path(__file__).with_name("formats")


@pytest.mark.parametrize("kind", ["alias", "reservoir", "tree", "imported"])
def test_migration_keeps_model_and_drops_hashes(kind, tmp_path):
    old_arrays = read_model(FORMATS / f"1-{kind}.model").arrays
    Word2Vec.load(FORMATS / f"1-{kind}.model").save(tmp_path / "m.gv")
    new_arrays = read_model(tmp_path / "m.gv").arrays
    for key in ("words", "counts", "inputs", "outputs", "removed", "updates", "fingerprints"):
        np.testing.assert_array_equal(new_arrays[key], old_arrays[key])
    assert (len(new_arrays["candidates"]), new_arrays["candidate_fingerprints"][:, 1].tolist()) == (
        0,
        [3],
    )
    assert (new_arrays["retrained_tokens"].tolist(), len(new_arrays["pending_rows"])) == ([0], 0)
    # A six-word topic is indistinguishable from a repeated passage, so pairs are deduplicated.
    centers = np.repeat(
        np.arange(len(new_arrays["replay_starts"]) - 1), np.diff(new_arrays["replay_starts"])
    )
    pairs = centers << 32 | new_arrays["replay_contexts"]
    assert 0 < len(pairs) == len(set(pairs)) < len(old_arrays["replay_contexts"])


def test_migration_of_pickle_drops_sparse_context_sums():
    settings, arrays = read_model(FORMATS / "1-imported.model")
    usage = arrays["imported_usage"].copy()
    usage[0] = 1
    model = Word2Vec.__new__(Word2Vec)
    model.__setstate__(
        (ModelFile(settings, arrays | {"imported_usage": usage}), ConflictDetector(), NO_INPUTS)
    )
    usage = pickle.loads(pickle.dumps(model))._state.get_arrays()["imported_usage"]
    assert not usage[usage[:, -1] < 20, :-1].any()
    assert usage[:, :-1].any()


def test_info_shows_file_version(tmp_path, capsys):
    Word2Vec.load(FORMATS / "1-alias.model").save(tmp_path / "m.gv")
    for path, expected in ((FORMATS / "1-alias.model", 1), (tmp_path / "m.gv", 2)):
        describe_model(path, as_json=True)
        assert json.loads(capsys.readouterr().out)["format_version"] == expected
    assert "export" not in read_header(tmp_path / "m.gv").description


def test_queries_open_both_versions_without_numba(tmp_path):
    Word2Vec.load(FORMATS / "1-alias.model").save(tmp_path / "m.gv")
    code = (
        "import sys; from growvec import KeyedVectors\n"
        "for path in sys.argv[1:]: KeyedVectors.load(path).most_similar('a1')\n"
        "assert 'numba' not in sys.modules"
    )
    paths = FORMATS / "1-alias.model", tmp_path / "m.gv"
    subprocess.run([sys.executable, "-c", code, *paths], check=True)


@pytest.mark.parametrize("kind", ["alias", "reservoir", "tree", "imported"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_model_of_every_format_version_supports_queries_and_updates(
    version, kind, make_topic_corpus, tmp_path
):
    path = FORMATS / f"{version}-{kind}.model"
    vectors, model = KeyedVectors.load(path), Word2Vec.load(path)
    assert {word[0] for word, _ in vectors.most_similar("a1", topn=5)} == {"a"}
    assert (len(vectors), vectors.get_count(7), vectors.get_count("café")) == (20, 5, 5)
    assert [record.new_words for record in model.updates] == (
        [9] if kind == "imported" else [12, 9]
    )

    # The file stores "rare" and "gone" only as a hash or a fingerprint.
    model.update([*make_topic_corpus("ax", 400, words=6), ["rare"] * 2, ["gone"] * 9])
    model.save(tmp_path / "m.gv")
    vectors = KeyedVectors.load(tmp_path / "m.gv")
    assert "rare" in vectors and "gone" not in vectors
    assert {word[0] for word, _ in vectors.most_similar("x1", topn=5)} == {"x"}


@pytest.mark.parametrize("kind", ["alias", "reservoir", "tree", "imported"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_array_specs_match_saved_keys(version, kind):
    settings, arrays = read_model(FORMATS / f"{version}-{kind}.model")
    groups = {"common", "tree" if settings.hs else "noise"}
    if kind == "imported":
        groups.add("pretrained")
    specs = [spec for spec in ARRAY_SPECS if spec.group in groups and spec.since_version <= version]
    assert set(arrays) == {spec.key for spec in specs}
