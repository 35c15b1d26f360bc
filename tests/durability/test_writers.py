import copy
import json
import multiprocessing
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from growvec import GrowvecError, KeyedVectors, Word2Vec
from growvec.cli.app import main
from growvec.errors import ConflictError

FORK = multiprocessing.get_context("fork")


def test_second_writer_waits_and_no_update_is_lost(model_path, start_command):
    with Word2Vec.editing(model_path) as first:
        second = start_command("update m.gv other.txt")
        assert b"waiting for another writer" in second.stderr.readline()
        first.update("new.txt")
    assert second.wait() == 0
    assert {"x1", "y1"} <= set(KeyedVectors.load(model_path))


def apply_updates(path, name):
    for index in range(5):
        with Word2Vec.editing(path) as model:
            model.update([[f"{name}{index}", "a1"] * 5] * 500, workers=2)


def test_forked_writers_serialize_while_reader_sees_consistent_models(model_path):
    Word2Vec.load(model_path).update("new.txt", workers=2)  # The parent has used threads.
    children = [FORK.Process(target=apply_updates, args=(model_path, name)) for name in "pqr"]
    for child in children:
        child.start()
    sizes = []
    while any(child.is_alive() for child in children):
        sizes.append(len(KeyedVectors.load(model_path)))
        children[-1].join(0.005)
    assert [child.exitcode for child in children] == [0] * 3
    assert sizes == sorted(sizes) and len(set(sizes)) > 1
    assert len(Word2Vec.load(model_path).wv) == 80 + 15
    assert not [*Path().glob(".*")]


def test_forked_child_trains_independent_copy(model_path, serialize_model):
    parent = Word2Vec.load(model_path)
    child = FORK.Process(target=lambda: (parent.update("new.txt"), parent.save("child.gv")))
    child.start()
    child.join()
    assert serialize_model(parent) == model_path.read_bytes()
    parent.update("new.txt")
    assert serialize_model(parent) == Path("child.gv").read_bytes()


def test_save_detects_conflicting_writer(model_path):
    first, second = Word2Vec.load(model_path), Word2Vec.load(model_path)
    first.update("new.txt")
    for _ in range(2):
        first.save(model_path)
    for stale_model in (second, copy.deepcopy(second)):
        with pytest.raises(ConflictError, match="another writer has changed"):
            stale_model.save(model_path)
    assert "x1" in KeyedVectors.load(model_path)
    second.save(model_path, force=True)
    assert "x1" not in KeyedVectors.load(model_path)


def test_save_detects_conflict_for_model_that_was_never_loaded(model_path):
    own_model, unrelated = Word2Vec("new.txt", vector_size=16), Word2Vec([["a", "b"]] * 5)
    for writer in (own_model, unrelated, unrelated, own_model):
        writer.save(model_path)
    assert main(["update", "m.gv", "other.txt"]) == 0
    with pytest.raises(ConflictError):
        own_model.save(model_path)


def test_editing_saves_nothing_after_exception(model_path):
    before = model_path.read_bytes()
    with pytest.raises(KeyError), Word2Vec.editing(model_path) as editing:
        editing.update("new.txt")
        editing.remove("zebra")
    assert model_path.read_bytes() == before


def test_stream_reloads_model_saved_by_other_writer(model_path, start_command):
    process = start_command("update m.gv - --checkpoint 0.1 --json")
    for word, command_line in (("first", "update m.gv new.txt"), ("second", "remove m.gv a1")):
        process.stdin.write(f"a2 {word}\n".encode() * 5)
        assert json.loads(process.stdout.readline())["new_words"] == 1
        assert main(command_line.split()) == 0
    process.communicate(b"a1 third\n" * 5)
    words = set(KeyedVectors.load(model_path))
    assert words >= {"first", "x1", "second", "third"} and "a1" not in words


@pytest.fixture
def short_switch_interval():
    previous_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(previous_interval)


@pytest.mark.parametrize("max_final_vocab", [None, 150])
def test_queries_and_saves_run_concurrently_with_updates(
    make_topic_corpus, tmp_path, short_switch_interval, max_final_vocab
):
    model = Word2Vec(make_topic_corpus(), vector_size=16, sample=0, max_final_vocab=max_final_vocab)
    most_similar = model.wv.most_similar
    done = threading.Event()

    def run_queries():
        while not done.is_set():
            assert all(abs(cosine) < 1.001 for _, cosine in most_similar("a1", topn=1000))
            assert np.isfinite(model.wv[["a1", "a2"]]).all()

    def run_saves():
        while not done.is_set():
            model.save(tmp_path / "m.gv")
            Word2Vec.load(tmp_path / "m.gv")

    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(run_queries), pool.submit(run_saves)]
        try:
            for index in range(20):
                model.update(make_topic_corpus(["a", f"t{index}-"], 100, seed=index), epochs=1)
        finally:
            done.set()
        for future in futures:
            future.result()
    assert len(most_similar("a1", topn=1000)) == len(model.wv) - 1 > 100


def test_queries_during_training_see_new_words_and_current_norms(model_path):
    def record_cosine_error(progress):
        if progress.stage == "training":
            word, cosine = loaded_model.wv.most_similar("x1")[0]
            cosine_errors.append(abs(cosine - loaded_model.wv.similarity("x1", word)))

    loaded_model = Word2Vec.load(model_path)
    cosine_errors = []
    loaded_model.update("new.txt", progress=record_cosine_error)
    assert max(cosine_errors) < 1e-5


def test_callback_cannot_modify_model_during_update(model_path):
    loaded_model = Word2Vec.load(model_path)
    with pytest.raises(GrowvecError, match="inside its own update"):
        loaded_model.update("new.txt", progress=lambda _: loaded_model.remove("a1"))


def test_saving_copy_rolls_back_file(model_path):
    loaded_model = Word2Vec.load(model_path)
    best = copy.deepcopy(loaded_model)
    loaded_model.update("new.txt")
    loaded_model.save(model_path)
    best.save(model_path)
    assert "x1" not in Word2Vec.load(model_path).wv


@pytest.mark.parametrize(
    "copy_model", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_copy_detects_conflicting_writer(copy_model, model_path):
    original = Word2Vec.load(model_path)
    original.save("second.gv")
    model_copy = copy_model(original)
    with Word2Vec.editing("second.gv") as other:
        other.update("new.txt")
    with pytest.raises(ConflictError):
        model_copy.save("second.gv")
