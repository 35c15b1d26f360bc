import multiprocessing
import threading

import numpy as np
import pytest

from growvec import GrowvecError, KeyedVectors, Word2Vec

OPTIONS = {"vector_size": 16, "sample": 0, "workers": 1}


def create_interrupter(stage, fraction):
    def interrupt_stage(progress):
        if progress.stage == stage and progress.tokens >= fraction * progress.total:
            raise KeyboardInterrupt

    return interrupt_stage


@pytest.mark.parametrize("fraction", [0, 0.5, 1])
@pytest.mark.parametrize("update_options", [{}, {"once": True}, {"once": True, "freeze": True}])
@pytest.mark.parametrize("is_reloaded", [False, True])
def test_retry_equals_uninterrupted_update(
    mode, fraction, update_options, is_reloaded, make_topic_corpus, tmp_path, serialize_model
):
    expected, model = (Word2Vec(make_topic_corpus(count=300), **mode, **OPTIONS) for _ in range(2))
    corpus = make_topic_corpus("ax", 500)
    expected_report = expected.update(corpus, **update_options)
    with pytest.raises(KeyboardInterrupt):
        model.update(corpus, progress=create_interrupter("training", fraction), **update_options)
    if is_reloaded:
        model.save(tmp_path / "interrupted.gv")
        model = Word2Vec.load(tmp_path / "interrupted.gv")
    report = model.update(corpus, **update_options)
    assert report.added == expected_report.added
    assert len(report.added) == 20
    assert serialize_model(model) == serialize_model(expected)


def test_retry_repeats_interrupted_tree_repair(make_topic_corpus, serialize_model):
    history = make_topic_corpus(count=1000)
    corpus = make_topic_corpus("ax", 1500)
    expected, model = (Word2Vec(history, hs=True, **OPTIONS) for _ in range(2))
    options = {"tree": "rebuild", "history": history}
    expected_report = expected.update(corpus, **options)
    with pytest.raises(KeyboardInterrupt):
        model.update(corpus, progress=create_interrupter("repairing", 0.5), **options)
    assert model.update(corpus, **options).changed_codes == expected_report.changed_codes > 0
    assert serialize_model(model) == serialize_model(expected)


def test_retry_reports_evicted_words(make_topic_corpus):
    expected, model = (
        Word2Vec(make_topic_corpus(count=300), max_final_vocab=80, **OPTIONS) for _ in range(2)
    )
    corpus = make_topic_corpus("x", 1000)
    with pytest.raises(KeyboardInterrupt):
        model.update(corpus, progress=create_interrupter("training", 0.5))
    assert model.update(corpus).evicted == expected.update(corpus).evicted != []


@pytest.mark.parametrize(("stage", "fraction"), [("fitting", 0), ("training", 0.9)])
def test_retry_of_pretrained_model_projects_new_words(stage, fraction, make_topic_corpus):
    vectors = Word2Vec(make_topic_corpus(), **OPTIONS).wv
    expected, model = (Word2Vec.from_vectors(vectors, sample=0, workers=1) for _ in range(2))
    corpus = [
        [*line[:5], f"new_{line[0][0]}", *line[5:]] for line in make_topic_corpus(count=500, seed=1)
    ]
    added = expected.update(corpus).added
    with pytest.raises(KeyboardInterrupt):
        model.update(corpus, progress=create_interrupter(stage, fraction))
    assert model.update(corpus).added == added
    assert model.updates == expected.updates
    for word in added:
        assert model.wv.get_vector(word, True) @ expected.wv.get_vector(word, True) > 0.99


def test_retry_after_another_update_trains_new_words_without_counting(make_topic_corpus):
    model = Word2Vec(make_topic_corpus(count=300), **OPTIONS)
    corpus = make_topic_corpus("xy", 1000)
    with pytest.raises(KeyboardInterrupt):
        model.update(corpus, once=True, freeze=True, progress=create_interrupter("training", 0))
    model.update(make_topic_corpus("z", 100))
    model.remove("a1")
    report = model.update(corpus, once=True, freeze=True)
    assert sorted(report.added) == sorted({word for line in corpus for word in line})
    assert sum(record.tokens for record in model.updates) == 14_000
    assert all(word[0] == "x" for word, _ in model.wv.most_similar("x1"))


@pytest.mark.parametrize("value", ["yesterday", "1.5", "-1", str(1 << 40)])
def test_invalid_source_date_epoch_changes_nothing(value, model_path, monkeypatch, serialize_model):
    loaded = Word2Vec.load(model_path)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", value)
    with pytest.raises(GrowvecError, match="SOURCE_DATE_EPOCH must be an integer"):
        loaded.update("new.txt")
    assert serialize_model(loaded) == model_path.read_bytes()


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_fork_during_update_raises_in_child(model_path):
    loaded = Word2Vec.load(model_path)
    context = multiprocessing.get_context("fork")
    is_training = threading.Event()
    is_forked = threading.Event()
    messages = context.SimpleQueue()

    def pause_training(progress):
        if progress.stage == "training":
            is_training.set()
            is_forked.wait()

    def compute_loss():
        try:
            loaded.loss("new.txt")
        except GrowvecError as error:
            messages.put(str(error))

    thread = threading.Thread(target=lambda: loaded.update("new.txt", progress=pause_training))
    thread.start()
    is_training.wait()
    child = context.Process(target=compute_loss, daemon=True)
    child.start()
    is_forked.set()
    thread.join()
    child.join(60)
    assert child.exitcode == 0
    assert not messages.empty()
    assert "forked while another thread" in messages.get()
    assert loaded.loss("new.txt") > 0


def test_assigning_wv_is_rejected(model_path):
    loaded = Word2Vec.load(model_path)
    with pytest.raises(AttributeError, match="from_vectors"):
        loaded.wv = KeyedVectors(["tea", "cup"], None, np.eye(2, 16))
    assert "a1" in loaded.wv


def test_interrupted_first_training_keeps_replay_pairs(make_topic_corpus):
    expected = Word2Vec(make_topic_corpus(count=500), **OPTIONS)
    model = Word2Vec(**OPTIONS)
    with pytest.raises(KeyboardInterrupt):
        model.update(make_topic_corpus(count=500), progress=create_interrupter("training", 0.5))
    contexts = model._state.get_arrays()["replay_contexts"]
    assert contexts.tolist() == expected._state.get_arrays()["replay_contexts"].tolist() != []


@pytest.mark.parametrize("corpus_kind", ["empty", "no_windows"])
def test_retry_after_trivial_update(corpus_kind, make_topic_corpus):
    model = Word2Vec(make_topic_corpus(count=300), **OPTIONS)
    corpus = make_topic_corpus("x", 500)
    with pytest.raises(KeyboardInterrupt):
        model.update(corpus, once=True, progress=create_interrupter("training", 0.5))
    model.update([] if corpus_kind == "empty" else [["a1"]])
    assert len(model.update(corpus, once=True).added) == 20
    assert model.wv.get_count("x1") == sum(line.count("x1") for line in corpus)
    assert model.update(corpus, once=True).learnt_before


@pytest.mark.parametrize("options", [{}, {"batch_size": 100, "noise": "reservoir"}])
def test_retry_after_remove_with_checkpoint(options, make_topic_corpus, tmp_path):
    model = Word2Vec(make_topic_corpus(count=300), **OPTIONS, **options)
    corpus = make_topic_corpus("ax", 1000)
    checkpoint = {"checkpoint": tmp_path / "checkpoint", "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        model.update(corpus, progress=create_interrupter("training", 0.1), **checkpoint)
    model.remove(["a1", "x1"])
    assert len(model.update(corpus, **checkpoint).added) == 19
    assert [record.tokens for record in model.updates] == [3000, 10_000]
    assert model.updates[-1].trained == model.updates[-1].planned


def test_retry_of_model_saved_in_last_epoch_does_not_warn(make_topic_corpus, tmp_path, caplog):
    path = tmp_path / "m.gv"
    corpus = make_topic_corpus(count=300)
    expected = Word2Vec(corpus, callbacks=[lambda model, epoch: model.save(path)], **OPTIONS)
    model = Word2Vec.load(path)
    assert len(model.update(corpus).added) == 80
    np.testing.assert_array_equal(model.wv.vectors, expected.wv.vectors)
    assert "untrained" not in caplog.text
