"""Which files an output replaces, and who can read it."""

import copy
import json
import os
import pickle
import struct
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import growvec
from growvec import Corpus, GrowvecError, KeyedVectors, Word2Vec
from growvec.cli.app import main
from growvec.errors import ModelFileError
from growvec.storage.atomic import write_atomically
from growvec.storage.model_file import create_model_kind
from growvec.storage.tensor_file import write_tensor_file
from growvec.storage.write_policy import WriteRequest
from growvec.vectors.snapshot import VectorSnapshot

OTHER_ID = 54321
OPTIONS = {"vector_size": 16, "sample": 0, "workers": 1, "epochs": 1}
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="chown requires root")

WRITERS = {
    "out.gv": lambda model, **options: model.save("out.gv", **options),
    "out.txt": lambda model, **options: model.wv.export("out.txt", **options),
    "out.txt.gz": lambda model, **options: model.wv.export("out.txt.gz", **options),
    "out.bin": lambda model, **options: model.wv.export("out.bin", **options),
    "out.glove": lambda model, **options: model.wv.export("out.glove", "glove", **options),
    "out.parquet": lambda model, **options: model.wv.export("out.parquet", **options),
    "out.npy": lambda model, **options: model.wv.export("out.npy", **options),
    "out.words.json": lambda model, **options: model.wv.export("out.npy", **options),
    "out.vec": lambda model, **options: model.wv.save_word2vec_format("out.vec", **options),
    "out.counts": lambda model, **options: model.wv.save_word2vec_format(
        "out.vec", "out.counts", **options
    ),
    "delta.txt": lambda model, **options: model.wv.export_changes(
        "delta.txt", make_vectors(["z"]), **options
    ),
    "out.html": lambda model, **options: growvec.diff(model, model, topn=1).save_html(
        "out.html", **options
    ),
}


@pytest.fixture(autouse=True)
def default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def make_vectors(words, value=1.0):
    return KeyedVectors(words, None, np.full((len(words), 16), value, np.float32))


def get_mode(path):
    return Path(path).stat().st_mode & 0o777


def read_directory():
    return {path: path.read_bytes() for path in Path().iterdir()}


def assert_rejected(write, message):
    expected_files = read_directory()
    with pytest.raises(GrowvecError, match=message):
        write()
    assert read_directory() == expected_files


@pytest.mark.parametrize("name", WRITERS)
def test_output_replaces_only_its_own_kind_without_force(model_path, name):
    loaded = Word2Vec.load(model_path)
    write = WRITERS[name]
    Path(name).write_text("2024 10\nNotes of the meeting.\n")
    assert_rejected(lambda: write(loaded), rf"{name} .*force=True")
    write(loaded, force=True)
    expected_inode = Path(name).stat().st_ino
    write(Word2Vec.load(model_path))
    assert Path(name).stat().st_ino != expected_inode


@pytest.mark.parametrize("name", WRITERS)
def test_output_of_private_model_is_private(model_path, name):
    model_path.chmod(0o600)
    WRITERS[name](pickle.loads(pickle.dumps(Word2Vec.load(model_path))))
    assert get_mode(name) == 0o600


@pytest.mark.parametrize("name", WRITERS)
def test_read_only_output_is_rejected_even_with_force(model_path, name):
    loaded = Word2Vec.load(model_path)
    WRITERS[name](loaded)
    assert get_mode(name) == 0o644
    Path(name).chmod(0o444)
    assert_rejected(lambda: WRITERS[name](loaded, force=True), "read-only")


def test_export_rejects_similar_files_of_other_programs(model_path):
    vectors = KeyedVectors.load(model_path)
    np.save("features.npy", np.ones((3, 4), np.float32))
    Path("labels.words.json").write_text(json.dumps(["cat", "dog"]))
    parquet.write_table(pa.table({"word": ["a"], "price": [1.5]}), "prices.parquet")
    Path("baskets.txt").write_text("11 12 13\n14 15 16\n")
    for name in ("features.npy", "labels.npy", "prices.parquet", "baskets.txt"):
        assert_rejected(lambda name=name: vectors.export(name), "is not")
    assert_rejected(lambda: vectors.export("baskets.txt", "glove"), "is not")
    assert_rejected(lambda: vectors.export("m.gv"), "is a growvec model")
    assert_rejected(lambda: vectors.save_word2vec_format("v.txt", "v.txt"), "same file")


def test_save_rejects_safetensors_file_of_another_program(model_path):
    write_tensor_file(Path("weights"), {"counts": np.ones(3, np.int64)}, "format", "pt")
    assert_rejected(lambda: Word2Vec.load(model_path).save("weights"), "not a valid growvec model")


def test_export_rejects_its_input_file(model_path):
    KeyedVectors.load(model_path).export("v.txt")
    os.link("v.txt", "link.txt")
    first_rows = KeyedVectors.load_word2vec_format("v.txt", limit=3)
    imported = Word2Vec.from_vectors("v.txt", limit=30)
    for vectors in (first_rows, imported.wv):
        assert_rejected(lambda vectors=vectors: vectors.export("link.txt"), "also an input")
    first_rows.export("v.txt", force=True)
    assert len(KeyedVectors.load_any("v.txt")) == 3


def test_empty_model_does_not_replace_trained_one(model_path):
    KeyedVectors.load(model_path).export("v.txt")
    assert_rejected(lambda: Word2Vec().save(model_path), "no words")
    assert_rejected(lambda: Word2Vec().wv.export("v.txt"), "no words")
    for force in (True, False):
        Word2Vec().save(model_path, force=force)
        Word2Vec().wv.export("v.txt", force=force)
    Word2Vec("new.txt", **OPTIONS).save(model_path)
    assert "x1" in KeyedVectors.load(model_path)


def test_exported_model_replaces_only_exported_model(model_path):
    def write_export(path):
        description = {"export": True}
        with write_atomically(
            path, WriteRequest(create_model_kind(1, is_export=True))
        ) as temporary_path:
            write_tensor_file(
                temporary_path, {"counts": np.ones(1, np.int64)}, "growvec", description
            )

    write_export("shared.gv")
    write_export("shared.gv")
    assert_rejected(lambda: write_export(model_path), "export_model")


def test_save_accepts_file_from_mkstemp(model_path):
    descriptor, path = tempfile.mkstemp(dir=".")
    os.close(descriptor)
    Word2Vec.load(model_path).save(path)
    assert (len(KeyedVectors.load(path)), get_mode(path)) == (80, 0o600)


@pytest.mark.parametrize("name", ["v.txt", "v.bin.gz", "v.parquet", "v.npy"])
def test_changed_rows_replace_earlier_changes_but_no_whole_export(model_path, name):
    older, newer = make_vectors(["a", "b"]), make_vectors(["a", "b"], value=2.0)
    for vectors in (newer, make_vectors(["a", "b"]), newer):
        vectors.export_changes(name, older)
    older.export(name)
    assert_rejected(lambda: newer.export_changes(name, older), "changed rows")
    newer.export_changes(name, older, force=True)


@pytest.mark.parametrize(
    "command_line",
    ["export m.gv notes", "export m.gv notes --since m.gv", "diff m.gv m.gv --html notes"],
)
def test_command_replaces_unrelated_file_only_with_force(model_path, command_line):
    Path("notes").write_text("notes")
    assert main(command_line.split()) == 1
    assert Path("notes").read_text() == "notes"
    assert main([*command_line.split(), "--force"]) == main(command_line.split()) == 0


@pytest.mark.parametrize(
    "make_source",
    [
        lambda: "corpus/new.txt",
        lambda: "corpus",
        lambda: Corpus([Path("other.txt"), Path("corpus/new.txt")]),
        lambda: Path("corpus").glob("*.txt"),
    ],
)
def test_model_of_private_corpus_is_private(model_path, make_source):
    Path("corpus").mkdir()
    Path("new.txt").rename("corpus/new.txt").chmod(0o600)
    trained = Word2Vec(make_source(), **OPTIONS)
    trained.update("other.txt")
    copy.deepcopy(trained).save("out.gv")
    pickle.loads(pickle.dumps(trained.wv)).export("out.txt")
    assert get_mode("out.gv") == get_mode("out.txt") == 0o600


def test_every_kind_of_input_restricts_the_output(model_path):
    KeyedVectors.load(model_path).save_word2vec_format("v.txt", "counts.txt")
    with Word2Vec.editing(model_path) as edited:
        edited.update("new.txt")
    for name in ("new.txt", "counts.txt"):
        Path(name).chmod(0o600)
    with Path("new.txt").open("rb") as stream:
        Word2Vec(stream, **OPTIONS).save("stream.out")
    Word2Vec.from_vectors("v.txt", "counts.txt").save("counts.out")
    KeyedVectors.load_word2vec_format("v.txt", "counts.txt").export("fvocab.out")
    growvec.diff(model_path, text="new.txt", topn=1).save_html("text.out")
    replayed = Word2Vec.load(model_path)
    replayed.update(
        "other.txt",
        history="new.txt",
        progress=lambda event: event.stage == "training" and replayed.wv.export("live.out"),
    )
    replayed.save("history.out")
    Path("v.txt").chmod(0o600)
    KeyedVectors.load(model_path).export_changes("since.out", "v.txt")
    assert [get_mode(path) for path in Path().glob("*.out")] == [0o600] * 7


def test_input_under_home_directory_restricts_the_output(model_path, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    model_path.chmod(0o600)
    KeyedVectors.load(model_path).export("v.txt")
    KeyedVectors.load_word2vec_format("~/v.txt").export("out.txt")
    assert get_mode("out.txt") == 0o600


def test_private_update_narrows_public_model_with_warning(model_path, caplog):
    Path("new.txt").chmod(0o600)
    loaded = Word2Vec.load(model_path)
    loaded.update("new.txt")
    loaded.save(model_path)
    assert get_mode(model_path) == 0o600
    assert "m.gv now has mode 600" in caplog.text
    model_path.chmod(0o644)
    assert main(["update", "m.gv", "new.txt"]) == 0
    assert get_mode(model_path) == 0o600


def test_save_keeps_access_that_the_owner_granted_until_new_private_input(model_path):
    for name in ("new.txt", "other.txt"):
        Path(name).chmod(0o600)
    trained = Word2Vec("new.txt", **OPTIONS)
    trained.save("out.gv")
    Path("out.gv").chmod(0o644)
    trained.save("out.gv")
    assert get_mode("out.gv") == 0o644
    trained.update("other.txt")
    trained.save("out.gv")
    assert get_mode("out.gv") == 0o600


@requires_root
@pytest.mark.parametrize(
    ("input_mode", "has_same_group", "expected_mode"),
    [(0o640, True, 0o640), (0o640, False, 0o600), (0o604, False, 0o600), (0o444, False, 0o644)],
)
def test_output_is_group_readable_only_in_the_same_group(
    model_path, input_mode, has_same_group, expected_mode
):
    os.chown(model_path, -1, os.getegid() if has_same_group else OTHER_ID)
    model_path.chmod(input_mode)
    KeyedVectors.load(model_path).export("v.txt")
    assert get_mode("v.txt") == expected_mode


@requires_root
def test_update_keeps_owner_and_group(model_path):
    os.chown(model_path, OTHER_ID, OTHER_ID)
    model_path.chmod(0o640)
    assert main(["update", "m.gv", "new.txt"]) == 0
    assert (model_path.stat().st_uid, model_path.stat().st_gid, get_mode(model_path)) == (
        *[OTHER_ID] * 2,
        0o640,
    )


@requires_root
@pytest.mark.parametrize(("mode", "expected_mode"), [(0o660, 0o600), (0o664, 0o644)])
def test_save_narrows_mode_when_group_cannot_be_kept(
    model_path, monkeypatch, caplog, mode, expected_mode
):
    def reject_chown(*_):
        raise PermissionError

    os.chown(model_path, -1, OTHER_ID)
    model_path.chmod(mode)
    monkeypatch.setattr(os, "chown", reject_chown)
    Word2Vec.load(model_path).save(model_path)
    assert get_mode(model_path) == expected_mode
    assert f"it had mode {mode:o}" in caplog.text


def test_acl_survives_save_and_does_not_become_group_access(model_path):
    # Version 2, then (tag, permissions, id) for the owner, one user, the group, mask and others.
    entries = [(1, 6, -1), (2, 4, OTHER_ID), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(model_path, "system.posix_acl_access", acl)
    except (AttributeError, OSError):
        pytest.skip("the file system has no POSIX ACLs")
    Word2Vec.load(model_path).save(model_path)
    assert os.getxattr(model_path, "system.posix_acl_access") == acl
    KeyedVectors.load(model_path).export("v.txt")
    assert (get_mode(model_path), get_mode("v.txt")) == (0o640, 0o600)


@pytest.mark.parametrize("name", ["v.txt", "v.bin", "v.parquet", "v.npy"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_export_rejects_non_finite_vector(model_path, name, value):
    rows = np.ones((300, 2), np.float32)
    words = [f"w{index}" for index in range(300)]
    rows[299, 1] = value
    # Bypass the constructor's validation, as diverged training does.
    vectors = KeyedVectors.from_snapshot(VectorSnapshot(words, None, rows))
    assert_rejected(lambda: vectors.export(name), "'w299'")


def test_export_rejects_compressed_parquet(model_path):
    assert_rejected(lambda: make_vectors(["a"]).export("v.parquet.gz"), r"remove \.gz")


def test_save_accepts_gensim_arguments(model_path):
    loaded = Word2Vec.load(model_path)
    loaded.save("a.gv", sep_limit=0, ignore=frozenset(), pickle_protocol=4)
    loaded.save("b.gv", ["wv"])
    assert Path("a.gv").read_bytes() == Path("b.gv").read_bytes() == model_path.read_bytes()
    assert_rejected(lambda: loaded.save("c.gv", ignore=["syn1neg"]), r"write model\.save\(path\)")
    with model_path.open("rb") as file:
        assert_rejected(lambda: loaded.save(file), r"file\.name")


@pytest.mark.parametrize("load", [Word2Vec.load, KeyedVectors.load])
def test_load_of_missing_model_raises_file_not_found(tmp_path, load):
    with pytest.raises(FileNotFoundError, match=r"cannot read .*m\.gv: No such file") as caught:
        load(tmp_path / "m.gv")
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, ModelFileError) and error.filename == str(tmp_path / "m.gv")
