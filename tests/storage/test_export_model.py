from pathlib import Path

import numpy as np
import pytest

from growvec import GrowvecError, Word2Vec
from growvec.cli.queries import export_vectors
from growvec.storage.model_file import read_model
from growvec.storage.tensor_file import read_header

PRIVATE_KEYS = (
    *("candidates", "candidate_fingerprints", "removed", "fingerprints", "updates", "novelty"),
    *("replay_contexts", "replay_loose", "replay_starts", "replay_gaps"),
)


@pytest.mark.parametrize("is_imported", [False, True])
@pytest.mark.parametrize("hs", [False, True])
def test_export_model_is_trainable_without_private_arrays(
    make_topic_corpus, tmp_path, serialize_model, hs, is_imported
):
    options = {"hs": hs, "sample": 0, "workers": 1}
    model = Word2Vec(make_topic_corpus(), vector_size=16, **options)
    if is_imported:
        model = Word2Vec.from_vectors(model.wv, **options)
    model.update([*make_topic_corpus(), ["once", *["name"] * 4]], once=True)
    model.remove("a0")
    model.update(make_topic_corpus(count=20))
    assert all(model._state.get_arrays()[key].any() for key in PRIVATE_KEYS)

    expected_bytes = serialize_model(model)
    model.export_model(tmp_path / "export.gv")
    assert serialize_model(model) == expected_bytes
    arrays = read_model(tmp_path / "export.gv").arrays
    assert not any(arrays[key].any() for key in PRIVATE_KEYS)
    assert not is_imported or not arrays["imported_usage"][:, :-1].any()
    assert read_header(tmp_path / "export.gv").description["export"] is True

    exported = Word2Vec.load(tmp_path / "export.gv")
    np.testing.assert_array_equal(exported.wv.vectors, model.wv.vectors)
    assert exported.loss(make_topic_corpus(seed=9)) == model.loss(make_topic_corpus(seed=9))
    exported.update(make_topic_corpus("ax"))
    assert {word[0] for word, _ in exported.wv.most_similar("x1", topn=5)} == {"x"}


def test_export_model_replaces_only_an_export(make_topic_corpus, tmp_path):
    model, path = Word2Vec(make_topic_corpus(count=100), vector_size=8), tmp_path / "m.gv"
    model.save(path)
    with pytest.raises(GrowvecError, match="force"):
        model.export_model(path)
    model.export_model(path, force=True)
    model.export_model(path)


def test_export_command_writes_model_from_format_1(tmp_path):
    source = Path(__file__).with_name("formats") / "1-imported.model"
    export_vectors(source, tmp_path / "export.gv", format="model")
    assert not any(read_model(tmp_path / "export.gv").arrays[key].any() for key in PRIVATE_KEYS)
    assert len(Word2Vec.load(tmp_path / "export.gv").wv) == 20
    with pytest.raises(GrowvecError, match="--since"):
        export_vectors(source, tmp_path / "other.gv", format="model", since=source)
