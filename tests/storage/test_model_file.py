import json
import os
import pickle

import numpy as np
import pytest
import safetensors
from safetensors.numpy import load_file

from growvec import GrowvecError, KeyedVectors, Word2Vec
from growvec.storage.tensor_file import write_tensor_file


@pytest.fixture
def save_new_model(tmp_path, make_topic_corpus):
    def save_model(**options):
        Word2Vec(make_topic_corpus(count=200), vector_size=8, **options).save(tmp_path / "m.gv")
        return tmp_path / "m.gv"

    return save_model


def rewrite_model_file(path, edit_arrays=lambda _: None, edit_description=lambda _: None):
    with safetensors.safe_open(path, "np") as file:
        description = json.loads(file.metadata()["growvec"])
    arrays = load_file(path)
    del arrays["checksum"]
    edit_arrays(arrays)
    edit_description(description)
    write_tensor_file(path, arrays, "growvec", description)


@pytest.mark.parametrize("load", [Word2Vec.load, KeyedVectors.load])
def test_load_rejects_other_file_types(load, tmp_path, save_new_model):
    path = tmp_path / "other"
    with pytest.raises(GrowvecError, match="No such file"):
        load(path)
    for content in (b"", b"2 3\nword 1 2 3\n", pickle.dumps({}), b"\2\0\0\0\0\0\0\0[]"):
        path.write_bytes(content)
        with pytest.raises(GrowvecError, match="other is not a growvec model"):
            load(path)
    path.write_bytes(save_new_model().read_bytes()[:-10])
    with pytest.raises(GrowvecError, match="truncated"):
        load(path)


def test_load_rejects_newer_format_version(save_new_model):
    path = save_new_model()
    rewrite_model_file(path, edit_description=lambda d: d.update(format_version=99))
    with pytest.raises(GrowvecError, match=r"format version 99.*upgrade"):
        Word2Vec.load(path)


def create_tree_cycle(arrays):
    parents = arrays["tree_parents"]
    parents[[0, 1]] = parents[[1, 0]]


@pytest.mark.parametrize(
    ("hs", "corrupt_arrays", "cause"),
    [
        (False, lambda a: a.pop("outputs"), "is missing 'outputs'"),
        (False, lambda a: a.update(outputs=a["outputs"][:5]), "outputs has the wrong shape"),
        (False, lambda a: a.update(words=a["words"][:-1]), "differ in length"),
        (False, lambda a: a["counts"].fill(0), "value in counts is out of range"),
        (False, lambda a: a["noise_table"].fill(80), "noise_table is out of range"),
        (True, lambda a: a["tree_parents"].put(4, 999), "not a full binary tree"),
        (False, lambda a: a["replay_contexts"].put(0, 80), "replay_contexts is out of range"),
        (False, lambda a: a["replay_starts"].put(1, 1 << 40), "replay_starts is not"),
        (False, lambda a: a.pop("candidate_fingerprints"), "is missing 'candidate_fingerprints'"),
        (
            False,
            lambda a: a.update(candidate_fingerprints=np.array([[8, 0]])),
            "fingerprints is out of range",
        ),
        (False, lambda a: a["retrained_tokens"].fill(-1), "retrained_tokens is out of range"),
        (False, lambda a: a.update(pending_rows=np.array([80])), "pending_rows"),
        (False, lambda a: a.update(replay_gaps=np.array([81])), "replay_gaps is out of range"),
        (False, lambda a: a["updates"].put(0, -1), "updates is out of range"),
        (False, lambda a: a["counts"].fill(1 << 61), "sum of counts is out of range"),
        (False, lambda a: a["novelty"].fill(np.nan), "novelty is out of range"),
        (True, create_tree_cycle, "cycle"),
    ],
)
def test_load_rejects_invalid_arrays(save_new_model, hs, corrupt_arrays, cause):
    path = save_new_model(hs=hs)
    rewrite_model_file(path, corrupt_arrays)
    with pytest.raises(GrowvecError, match=f"is damaged: .*{cause}"):
        Word2Vec.load(path)


@pytest.mark.parametrize(("load", "step"), [(Word2Vec.load, 13), (KeyedVectors.load, 1)])
def test_load_rejects_flipped_truncated_or_appended_bytes(load, step, tmp_path):
    path = tmp_path / "m.gv"
    Word2Vec([["a", "b"] * 5], vector_size=8).save(path)
    content = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for offset, byte in [*enumerate(content)][::step]:
            os.pwrite(file.fileno(), bytes([byte ^ 1 << offset % 8]), offset)
            with pytest.raises(GrowvecError, match=r"damaged|format version"):
                load(path)
            os.pwrite(file.fileno(), bytes([byte]), offset)
        assert load(path)
        for length in (len(content) + 1, *range(len(content) - 1, 0, -97)):
            file.truncate(length)
            with pytest.raises(GrowvecError, match=r"truncated|checksum"):
                load(path)


def test_load_executes_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (tmp_path / "ran",)

    (tmp_path / "m.gv").write_bytes(pickle.dumps(Payload()))
    for load in (Word2Vec.load, KeyedVectors.load, KeyedVectors.load_any):
        with pytest.raises(GrowvecError):
            load(tmp_path / "m.gv")
    assert not (tmp_path / "ran").exists()


def test_save_rejects_invalid_model(save_new_model):
    path = save_new_model()
    model = Word2Vec.load(path)
    before = path.read_bytes()
    model._state.replay_buffer.sampler.index.contexts[0] = 999
    with pytest.raises(GrowvecError, match="not saved, because a value in replay_contexts"):
        model.save(path)
    assert path.read_bytes() == before


def test_save_keeps_permissions_and_symlinks(save_new_model, tmp_path):
    path = save_new_model()
    link = tmp_path / "link.gv"
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    Word2Vec().save(link, force=True)
    assert link.is_symlink()
    assert (path.stat().st_mode & 0o777, len(KeyedVectors.load(path))) == (0o640, 0)


def test_save_rejects_named_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(GrowvecError, match="not a regular file"):
        Word2Vec().save(tmp_path / "pipe")


def test_loaded_vectors_survive_file_replacement(save_new_model):
    reader = KeyedVectors.load(save_new_model())
    before = reader["a1"]
    assert not np.array_equal(KeyedVectors.load(save_new_model(seed=2))["a1"], before)
    np.testing.assert_array_equal(reader["a1"], before)


def test_save_rejects_non_finite_weights(save_new_model):
    path = save_new_model()
    rewrite_model_file(path, lambda arrays: arrays["outputs"].put(3, np.nan))
    model = Word2Vec.load(path)
    checkpoint = path.with_name("checkpoint")
    with pytest.raises(GrowvecError, match="diverged"):
        model.save(path)
    with pytest.raises(GrowvecError, match="diverged"):
        model.update([["a1", "a2"]] * 9, checkpoint=checkpoint, checkpoint_seconds=0)
    assert not checkpoint.exists()
