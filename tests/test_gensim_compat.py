import logging
import operator

import numpy as np
import pytest
from gensim.models.callbacks import CallbackAny2Vec
from gensim.models.word2vec import LineSentence
from gensim.test.utils import common_texts

from growvec import GrowvecError, KeyedVectors, Word2Vec

OPTIONS = {"vector_size": 16, "workers": 1}


def test_gensim_tutorial_runs_with_changed_import(tmp_path):
    model = Word2Vec(sentences=common_texts, vector_size=100, window=5, min_count=1, workers=4)
    model.save(str(tmp_path / "word2vec.model"))
    model = Word2Vec.load(str(tmp_path / "word2vec.model"))
    assert (model.corpus_count, model.corpus_total_words) == (9, 29)
    assert model.train([["hello", "world"]], total_examples=1, epochs=1) == (0, 2)
    assert "hello" not in model.wv

    more = [["advanced", "users", "can", "load", "a", "computer"]]
    model.build_vocab(more, update=True, progress_per=10000)
    model.train(more, total_examples=model.corpus_count, epochs=model.epochs, report_delay=1)
    assert model.wv.get_vecattr("computer", "count") == 3
    assert len(model.wv.most_similar("advanced", topn=10)) == 10
    model.save(str(tmp_path / "word2vec.model"))
    wv = KeyedVectors.load(str(tmp_path / "word2vec.model"), mmap="r")
    np.testing.assert_array_equal(wv["computer"], model.wv["computer"])


def test_build_vocab_and_train_match_update(mode, make_topic_corpus, write_corpus_file):
    old, new = make_topic_corpus("abc"), make_topic_corpus("cd", 1000)
    updated = Word2Vec(old, **mode, **OPTIONS)
    two_step = Word2Vec(**mode, **OPTIONS)
    two_step.build_vocab(corpus_file=write_corpus_file(old))
    assert two_step.wv.index_to_key == updated.wv.index_to_key
    two_step.train(LineSentence(str(write_corpus_file(old))), total_examples=len(old), epochs=5)
    assert two_step.loss(old) == pytest.approx(updated.loss(old), rel=0.02)

    updated.update(new)
    two_step.build_vocab(new, update=True)
    two_step.train(new, total_examples=len(new), epochs=5)
    np.testing.assert_array_equal(two_step.wv.counts, updated.wv.counts)
    for text in (old, new):
        assert two_step.loss(text) == pytest.approx(updated.loss(text), rel=0.03)


def test_corpus_file_splits_at_whitespace_without_tokenizer(write_corpus_file):
    tokens = ["The", "well-known", "cat", "sat."]
    options = {"min_count": 1, **OPTIONS}
    path = write_corpus_file([tokens])
    two_step = Word2Vec(**options)
    two_step.build_vocab(corpus_file=path)
    for model in two_step, Word2Vec(corpus_file=path, **options):
        assert (set(model.wv), model.tokenizer) == (set(tokens), "whitespace")
    extended = Word2Vec(path, **options)
    extended.build_vocab(corpus_file=path, update=True)
    for model in extended, Word2Vec(corpus_file=path, tokenizer="words", **options):
        assert set(model.wv) == {"the", "well", "known", "cat", "sat"}


def test_repeated_train_keeps_counts_and_changes_seeds(make_topic_corpus):
    text = [*make_topic_corpus(), ["rare", "a1"]]
    model = Word2Vec(text, **OPTIONS)
    random_values = set()
    counts = model.wv.counts
    for _ in range(5):
        model.train(text, epochs=1)
        random_values.add(model._state.create_rng("jobs").random())
    np.testing.assert_array_equal(model.wv.counts, counts)
    assert len(random_values) == 5
    assert model.update([["rare"]]).new_words == 0


@pytest.mark.parametrize("workers", [1, 3])
def test_callbacks_receive_paused_model_after_each_epoch(workers, make_topic_corpus, tmp_path):
    events = []
    epochs = []

    class EventLogger(CallbackAny2Vec):
        def on_train_begin(self, model):
            events.append(len(model.wv))

        def on_epoch_begin(self, model):
            events.append("begin")

        def on_epoch_end(self, model):
            model.save(tmp_path / "epoch.gv")
            record = model.updates[-1]
            events.append((3 * record.trained / record.planned, model.get_latest_training_loss()))

        def on_train_end(self, model):
            events.append("end")

    callbacks = [EventLogger(), lambda model, epoch: epochs.append(epoch)]
    model = Word2Vec(vector_size=16, epochs=3, workers=workers)
    report = model.update(make_topic_corpus(count=5000), callbacks=callbacks)
    epoch_ends = list(zip([1, 2, 3], np.cumsum([e.total_loss for e in epochs]), strict=True))
    assert events == [
        80,
        "begin",
        epoch_ends[0],
        "begin",
        epoch_ends[1],
        "begin",
        epoch_ends[2],
        "end",
    ]
    assert [epoch.number for epoch in epochs] == [1, 2, 3]
    assert epochs[0].loss > epochs[2].loss == report.loss
    np.testing.assert_array_equal(
        KeyedVectors.load(tmp_path / "epoch.gv").vectors, model.wv.vectors
    )


def test_constructor_callbacks_run_once_and_change_nothing(make_topic_corpus):
    numbers = []
    model = Word2Vec(callbacks=[lambda _, epoch: numbers.append(epoch.number)], **OPTIONS)
    model.update(make_topic_corpus())
    np.testing.assert_array_equal(
        model.wv.vectors, Word2Vec(make_topic_corpus(), **OPTIONS).wv.vectors
    )
    model.update(make_topic_corpus())
    assert numbers == [1, 2, 3, 4, 5]


def test_update_logs_progress(make_topic_corpus, caplog):
    with caplog.at_level(logging.INFO, "growvec"):
        report = Word2Vec(epochs=2, **OPTIONS).update(make_topic_corpus())
    assert caplog.messages == [
        "read 20000 tokens; the model has 80 words",
        "epoch 1 of 2 is done",
        "epoch 2 of 2 is done",
        str(report),
    ]


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda model: Word2Vec(size=50), "write vector_size"),
        (lambda model: Word2Vec(max_vocab_size=9), "write max_final_vocab"),
        (lambda model: Word2Vec().train(common_texts), "call build_vocab first"),
        (lambda model: Word2Vec(common_texts, corpus_file="x"), "not both"),
        (lambda model: Word2Vec(callbacks=[3]), "a callback is a function"),
        (lambda model: model.build_vocab(common_texts), "update=True"),
        (
            lambda model: model.build_vocab(common_texts, min_count=2),
            "pass model options to Word2Vec",
        ),
        (lambda model: model.train(common_texts, start_alpha=0.1), "pass alpha to Word2Vec"),
        (lambda model: model.get_latest_training_loss(), "compute_loss=True"),
        (lambda model: model.most_similar("human"), "write model.wv.most_similar"),
        (lambda model: KeyedVectors(16), r"write KeyedVectors\(words"),
        (lambda model: KeyedVectors(vector_size=16), r"write KeyedVectors\(words"),
        (lambda model: model.wv.add_vectors, r"write KeyedVectors\(words"),
        (lambda model: operator.setitem(model.wv, "a", 0), r"write KeyedVectors\(words"),
        (lambda model: model.wv.wmdistance, "n_similarity"),
        (lambda model: model.predict_output_word, "most_similar"),
        (lambda model: model.syn1neg, "model.loss"),
        (lambda model: model["human"], r"write model.wv\[word"),
        (lambda model: "human" in model, "word in model.wv"),
        (lambda model: model.wv.vocab, "write wv.key_to_index"),
        (lambda model: model.wv.save("vectors.kv"), r"write model.save\(path\)"),
    ],
)
def test_unsupported_gensim_usage_error_names_alternative(call, advice):
    with pytest.raises((GrowvecError, AttributeError, TypeError), match=advice):
        call(Word2Vec(common_texts, min_count=1, **OPTIONS))


def count_replay_pairs(model):
    arrays = model._state.get_arrays()
    return len(arrays["replay_contexts"]) + len(arrays["replay_loose"])


def test_build_vocab_leaves_old_vectors_unchanged(mode, make_topic_corpus):
    model = Word2Vec(make_topic_corpus(count=500), **mode, **OPTIONS)
    words = list(model.wv)
    expected = model.wv[words]
    model.build_vocab(make_topic_corpus("ax", 500), update=True)
    np.testing.assert_array_equal(model.wv[words], expected)


def test_train_adds_counted_text_to_replay_buffer_once(make_topic_corpus):
    corpus = make_topic_corpus(count=500)
    model = Word2Vec(replay_memory=100, sample=0, **OPTIONS)
    model.build_vocab(corpus)
    pair_counts = []
    for part in (corpus[:250], corpus[250:], corpus, corpus):
        model.train(part, epochs=1)
        pair_counts.append(count_replay_pairs(model))
    assert 0 < pair_counts[0] < pair_counts[1] == pair_counts[2] == pair_counts[3] <= 5000


def test_save_between_calls_changes_nothing(mode, make_topic_corpus, tmp_path, serialize_model):
    corpus = make_topic_corpus("ax", 300)
    expected, model = (Word2Vec(make_topic_corpus(count=300), **mode, **OPTIONS) for _ in range(2))
    for call in (lambda m: m.build_vocab(corpus, update=True), *[lambda m: m.train(corpus)] * 3):
        call(expected)
        call(model)
        model.save(tmp_path / "m.gv")
        model = Word2Vec.load(tmp_path / "m.gv")
    assert serialize_model(model) == serialize_model(expected)


def test_train_rejects_exhausted_iterator(make_topic_corpus):
    model = Word2Vec(**OPTIONS)
    iterator = iter(make_topic_corpus(count=100))
    model.build_vocab(iterator)
    with pytest.raises(GrowvecError, match="exhausted iterator"):
        model.train(iterator)
    assert model.train([]) == (0, 0)


@pytest.mark.parametrize("includes_new_text", [False, True])
def test_train_on_old_text_keeps_old_vectors(includes_new_text, make_topic_corpus):
    old_text, new_text = make_topic_corpus("abc", 300), make_topic_corpus("ax", 400)
    model = Word2Vec(old_text, **OPTIONS)
    words = list(model.wv)
    expected = model.wv[words]
    initial_vectors = []

    class VectorRecorder(CallbackAny2Vec):
        def on_train_begin(self, model):
            initial_vectors.append(model.wv[words])

    model.build_vocab(new_text, update=True)
    model.train(
        old_text + new_text if includes_new_text else old_text,
        epochs=1,
        callbacks=[VectorRecorder()],
    )
    np.testing.assert_array_equal(initial_vectors, [expected])


def test_train_on_all_text_samples_only_the_counted_amount(make_topic_corpus):
    old_text, new_text = make_topic_corpus(count=8000), make_topic_corpus(count=2000, seed=1)
    model = Word2Vec(old_text, replay_memory=100, sample=0, epochs=1, **OPTIONS)
    old_pair_count = count_replay_pairs(model)
    model.build_vocab(new_text, update=True)
    model.train(old_text + new_text)
    assert 1.15 < count_replay_pairs(model) / old_pair_count < 1.4
