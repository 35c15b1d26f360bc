import copy
import math
import signal

import numpy as np
import pytest

from growvec import GrowvecError, Word2Vec
from growvec.corpus.store import LocalTokenizedCorpus

OPTIONS = {"vector_size": 20, "sample": 0, "workers": 1}


def compute_topic_purity(model, letters):
    """Return the fraction of instance word's five nearest neighbors that are from its own topic."""
    words = [word for word in model.wv.index_to_key if word[0] in letters]
    return np.mean(
        [
            neighbor[0] == word[0]
            for word in words
            for neighbor, _ in model.wv.most_similar(word, topn=5)
        ]
    )


@pytest.mark.parametrize("workers", [1, 2, 8])
@pytest.mark.parametrize("optimizer", ["rowwise", "adagrad", "sgd"])
def test_update_separates_old_and_new_topics(mode, optimizer, workers, make_topic_corpus):
    model = Word2Vec(
        make_topic_corpus("abcd", 4000),
        optimizer=optimizer,
        **OPTIONS | mode | {"workers": workers},
    )
    assert compute_topic_purity(model, "abcd") > 0.99
    report = model.update(make_topic_corpus("abxy", 4000, seed=1))
    assert (report.tokens, report.new_words) == (40_000, 40)
    assert {word[0] for word in report.added} == {"x", "y"}
    assert compute_topic_purity(model, "abcdxy") > 0.99


@pytest.mark.parametrize("optimizer", ["rowwise", "adagrad", "sgd"])
def test_training_with_many_threads_matches_one_thread(mode, optimizer, make_topic_corpus):
    lines = make_topic_corpus(count=30_000)
    options = OPTIONS | mode | {"optimizer": optimizer, "epochs": 1}
    serial_loss, parallel_loss = (
        Word2Vec(lines, **options | {"workers": n}).loss(make_topic_corpus(seed=9)) for n in (1, 32)
    )
    assert parallel_loss < 1.03 * serial_loss


def test_cbow_with_summed_contexts_separates_topics(make_topic_corpus):
    summed, averaged = (
        Word2Vec(make_topic_corpus(), sg=False, cbow_mean=mean, **OPTIONS) for mean in (False, True)
    )
    assert compute_topic_purity(summed, "abcd") > 0.99
    assert not np.allclose(summed.wv.vectors, averaged.wv.vectors)


def test_loss_approaches_entropy_without_changing_model(make_topic_corpus, serialize_model):
    model = Word2Vec(make_topic_corpus(), hs=True, **OPTIONS)
    before = serialize_model(model)
    held_out = make_topic_corpus(seed=9)
    assert model.loss(held_out) == pytest.approx(math.log(20), rel=0.03)
    assert model.loss(held_out) == model.loss([[*line, "unknown"] for line in held_out])
    assert serialize_model(model) == before
    with pytest.raises(GrowvecError, match="nothing to predict"):
        model.loss([["unknown", "words"]])


def test_report_loss_matches_held_out_loss(mode, make_topic_corpus):
    model = Word2Vec(**OPTIONS | mode)
    assert model.update(make_topic_corpus()).loss == pytest.approx(
        model.loss(make_topic_corpus()), rel=0.03
    )


def test_graft_changes_probability_of_sibling_only(make_topic_corpus):
    model = Word2Vec(make_topic_corpus(), hs=True, **OPTIONS)
    before = model.loss(make_topic_corpus(seed=9))
    assert model.update([[f"x{n}"] for n in range(5)] * 5).new_words == 5
    # At most five of 80 equally frequent words now share their leaf, with probability 1/2.
    assert 0 < model.loss(make_topic_corpus(seed=9)) - before < 5 / 80 * math.log(2)


@pytest.mark.parametrize("optimizer", ["rowwise", "adagrad", "sgd"])
def test_save_and_load_between_updates_changes_nothing(
    mode, optimizer, make_topic_corpus, tmp_path, serialize_model
):
    options = {"vector_size": 17, "workers": 1, "optimizer": optimizer, **mode}
    expected, reloaded = Word2Vec(**options), Word2Vec(**options)
    for lines in (
        make_topic_corpus(),
        [["rare", "a1"]] * 3,
        [["rare", "a2"]] * 2,
        make_topic_corpus("ax", seed=1),
    ):
        reloaded.save(tmp_path / "m.gv")
        reloaded = Word2Vec.load(tmp_path / "m.gv")
        assert expected.update(lines).loss == reloaded.update(lines).loss
    assert "rare" in reloaded.wv
    assert serialize_model(expected) == serialize_model(reloaded)


def test_training_is_independent_of_source_type(make_topic_corpus, write_corpus_file):
    lines = make_topic_corpus()
    halves = [write_corpus_file(lines[:700], "1.txt"), write_corpus_file(lines[700:], "2.txt")]
    first, *others = (
        Word2Vec(source, **OPTIONS)
        for source in (lines, iter(lines), write_corpus_file(lines), halves)
    )
    for other in others:
        np.testing.assert_array_equal(other.wv.vectors, first.wv.vectors)
    assert not np.array_equal(Word2Vec(lines, seed=2, **OPTIONS).wv.vectors, first.wv.vectors)


def test_tokenizer_defaults_from_first_source(write_corpus_file):
    lines = [["New-York", "x"]] * 5
    assert set(Word2Vec(write_corpus_file(lines)).wv) == {"new", "york", "x"}
    model = Word2Vec(lines)
    model.update(write_corpus_file(lines))
    assert (model.tokenizer, set(model.wv)) == ("whitespace", {"New-York", "x"})


def test_training_reaches_end_of_long_line(make_topic_corpus):
    lines = make_topic_corpus("ab", 10_000) + sorted(make_topic_corpus("xy", 1000))
    assert (
        compute_topic_purity(
            Word2Vec([[token for line in lines for token in line]], **OPTIONS), "xy"
        )
        > 0.99
    )


def test_update_with_invalid_input_leaves_model_unchanged(make_topic_corpus, serialize_model):
    def generate_failing_corpus():
        yield from make_topic_corpus("x")
        raise ConnectionError

    model = Word2Vec(make_topic_corpus(), **OPTIONS)
    before = serialize_model(model)
    for source, options in (
        ([*make_topic_corpus("x"), "bare"], {}),
        ("missing.txt", {}),
        (make_topic_corpus(), {"epochs": 0}),
    ):
        with pytest.raises(GrowvecError):
            model.update(source, **options)
    with pytest.raises(ConnectionError):
        model.update(generate_failing_corpus())
    report = model.update([])
    assert (report.tokens, report.new_words, report.loss) == (0, 0, None)
    assert serialize_model(model) == before


def test_update_interrupted_after_counting_leaves_model_consistent(
    mode, make_topic_corpus, monkeypatch, tmp_path
):
    def interrupt_and_encode(corpus, get_rows, encode_rows=LocalTokenizedCorpus.encode_rows):
        signal.raise_signal(signal.SIGINT)
        return encode_rows(corpus, get_rows)

    model = Word2Vec(make_topic_corpus(), **OPTIONS | mode)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LocalTokenizedCorpus, "encode_rows", interrupt_and_encode)
        model.update(make_topic_corpus("x"))
    model.save(tmp_path / "m.gv")
    assert len(Word2Vec.load(tmp_path / "m.gv").wv) == len(model.wv) == 100


def test_deepcopy_updates_like_original(mode, make_topic_corpus, serialize_model):
    model = Word2Vec(make_topic_corpus(), **OPTIONS | mode)
    duplicate = copy.deepcopy(model)
    for instance in (model, duplicate):
        instance.update(make_topic_corpus("ax"))
    assert serialize_model(duplicate) == serialize_model(model)


@pytest.mark.parametrize("hs", [False, True])
def test_sgd_is_stable_with_wide_windows(hs, make_topic_corpus):
    lines = [
        [word for line in make_topic_corpus(topic, 20, seed=n) for word in line]
        for n in range(10)
        for topic in "abcd"
    ]
    model = Word2Vec(lines, alpha=0.025, window=100, hs=hs, **OPTIONS)
    assert compute_topic_purity(model, "abcd") > 0.99
    assert model.loss(lines) < 3.2


def test_training_is_finite_at_maximum_rates(mode, make_topic_corpus):
    for options in ({"alpha": 10}, {"rate": 10}, {"rate": 10, "optimizer": "adagrad"}):
        assert np.isfinite(
            Word2Vec(make_topic_corpus(), **OPTIONS | mode | options).wv.vectors
        ).all()


def test_constructor_rejects_corpus_without_word_at_min_count():
    with pytest.raises(GrowvecError, match="no word reaches min_count=5 in 4 tokens"):
        Word2Vec([["a"] * 4])
    with pytest.raises(GrowvecError, match="no tokens"):
        Word2Vec([])


def test_update_of_empty_model_accumulates_counts(mode, tmp_path, serialize_model):
    model = Word2Vec(**mode)
    before = serialize_model(model)
    assert "nothing changed" in str(model.update([]))
    assert serialize_model(model) == before
    assert model.update([["a", "b"] * 2]).new_words == 0
    model.save(tmp_path / "m.gv")
    assert Word2Vec.load(tmp_path / "m.gv").update([["a", "b"] * 3]).new_words == 2


def test_freeze_leaves_old_vectors_identical(mode, make_topic_corpus):
    model = Word2Vec(make_topic_corpus(), max_final_vocab=110, half_life=10_000, **OPTIONS | mode)
    old = list(model.wv)
    before = model.wv[old]
    report = model.update(make_topic_corpus("axy"), freeze=True)
    assert (report.new_words, report.evicted_words, report.moved) == (30, 0, 0)
    assert model.wv[old].tobytes() == before.tobytes()
    assert compute_topic_purity(model, "xy") > 0.95


def test_update_extends_single_word_vocabulary(mode, make_topic_corpus):
    model = Word2Vec([["only"] * 50], **OPTIONS | mode)
    assert model.wv.most_similar("only") == []
    model.update(make_topic_corpus())
    assert compute_topic_purity(model, "abcd") > 0.99


def test_update_without_windows_leaves_vectors_unchanged(mode, make_topic_corpus):
    model = Word2Vec(make_topic_corpus(), **OPTIONS | mode)
    before = model.wv[["a1", "b2"]]
    assert model.update([["a1"], ["b2", "unknown"]]).loss is None
    np.testing.assert_array_equal(model.wv[["a1", "b2"]], before)


def test_save_omits_text_of_rare_token(make_topic_corpus, serialize_model):
    assert b"hunter2" not in serialize_model(
        Word2Vec([*make_topic_corpus(), ["hunter2"]], **OPTIONS)
    )


def test_progress_increases_to_total(make_topic_corpus):
    events = []
    Word2Vec(make_topic_corpus(), progress=events.append, epochs=2, **OPTIONS)
    assert events[0] == ("reading", 20_000, None)
    training = [event.tokens for event in events if event.stage == "training"]
    assert training == sorted(training)
    assert training[-1] == events[-1].total
