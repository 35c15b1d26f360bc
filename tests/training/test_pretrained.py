import pickle
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from growvec import GrowvecError, KeyedVectors, Word2Vec
from growvec.linalg import compute_cosines
from growvec.storage.model_file import ModelFile, read_model, write_model
from growvec.storage.tensor_file import MODEL_KEY, read_header, write_tensor_file
from growvec.training.pretrained.finetuning import clip_cosine_distance

VECTOR_SIZE = 16
OPTIONS = {"sample": 0, "workers": 1}
WORDS = [f"{topic}{n}" for n in range(20) for topic in "abcd"]


def make_pretrained_vectors(words=WORDS, scale=1.0):
    """Return synthetic vectors that cluster around one random direction per topic."""
    rng = np.random.default_rng(0)
    centers = dict(zip("abcd", rng.normal(size=(4, VECTOR_SIZE)), strict=True))
    rows = [centers.get(str(w)[0].lower(), 0) + 0.4 * rng.normal(size=VECTOR_SIZE) for w in words]
    return KeyedVectors(words, None, (np.array(rows) * scale).astype(np.float32))


def import_model(words=WORDS, scale=1.0, **options):
    return Word2Vec.from_vectors(make_pretrained_vectors(words, scale), **OPTIONS | options)


def compute_anchor_distances(model, words=WORDS):
    return 1 - compute_cosines(model.wv[words], make_pretrained_vectors()[words])


def get_nearest_topics(model, word):
    return {neighbor[0] for neighbor, _ in model.wv.most_similar(word, topn=5)}


@pytest.fixture
def swapped_corpus(make_topic_corpus):
    """Return text in which a19 is used as a word of topic b."""
    renamed = {"a19": "a1", "b0": "a19", "b1": "a19"}
    return [[renamed.get(word, word) for word in line] for line in make_topic_corpus(count=600)]


@pytest.mark.parametrize("format", ["word2vec", "word2vec-binary", "glove"])
def test_import_preserves_vectors_and_order(tmp_path, format):
    make_pretrained_vectors().export(tmp_path / "vectors", format)
    model = Word2Vec.from_vectors(tmp_path / "vectors")
    assert model.wv.index_to_key == WORDS
    assert np.array_equal(model.wv.vectors, make_pretrained_vectors().vectors)


def test_import_reads_counts_file_with_missing_word(tmp_path):
    counts = tmp_path / "counts"
    counts.write_text("".join(f"{word} {n + 2}\n" for n, word in enumerate(WORDS[:-1])))
    model = Word2Vec.from_vectors(make_pretrained_vectors(), counts)
    assert [model.wv.get_count(word) for word in WORDS] == [*range(2, 81), 1]
    assert np.array_equal(model.wv[WORDS], make_pretrained_vectors().vectors)
    assert len(Word2Vec.from_vectors(make_pretrained_vectors(), counts, limit=7).wv) == 7
    counts.write_text("a0 5\n")
    with pytest.raises(GrowvecError, match="no count for 'b0'"):
        Word2Vec.from_vectors(make_pretrained_vectors(), counts)


def test_import_ignores_gensim_placeholder_counts(tmp_path):
    from gensim.models import KeyedVectors as GensimKeyedVectors

    counted = KeyedVectors(WORDS, np.arange(800, 0, -10), make_pretrained_vectors().vectors)
    counted.save_word2vec_format(tmp_path / "v", tmp_path / "c")
    with_counts = GensimKeyedVectors.load_word2vec_format(str(tmp_path / "v"), str(tmp_path / "c"))
    without_counts = GensimKeyedVectors.load_word2vec_format(str(tmp_path / "v"))
    assert np.array_equal(Word2Vec.from_vectors(with_counts).wv.counts, counted.counts)
    assert np.array_equal(Word2Vec.from_vectors(without_counts).wv.counts, import_model().wv.counts)


@pytest.mark.parametrize("freeze", [False, True])
def test_new_words_are_projected_into_pretrained_space(mode, make_topic_corpus, freeze):
    all_vectors = make_pretrained_vectors()
    missing_words = ["a3", "b3", "c3"]
    known_words = [word for word in WORDS if word not in missing_words]
    model = Word2Vec.from_vectors(
        KeyedVectors(known_words, None, all_vectors[known_words]), **OPTIONS | mode
    )
    assert sorted(model.update(make_topic_corpus(count=600), freeze=freeze).added) == missing_words
    assert compute_anchor_distances(model, missing_words).max() < 0.25
    assert np.array_equal(model.wv[known_words], all_vectors[known_words]) == freeze


def test_update_trains_topic_of_only_new_words(mode, make_topic_corpus):
    model = import_model(**mode)
    model.update(make_topic_corpus("abxy", count=1000, seed=1))
    assert [get_nearest_topics(model, word) for word in ("x1", "y1", "a1")] == [{"x"}, {"y"}, {"a"}]


def test_word_adapts_within_leeway(mode, swapped_corpus, tmp_path):
    model = import_model(leeway=0.1, **mode)
    before = model.wv.similarity("a19", "b5")
    for _ in range(4):
        model.update(swapped_corpus)
        model.save(tmp_path / "m.gv")
        model = Word2Vec.load(tmp_path / "m.gv")
    assert model.wv.similarity("a19", "b5") > before + 0.1
    assert compute_anchor_distances(model).max() <= 0.1
    assert np.allclose(
        *(np.linalg.norm(wv[WORDS], axis=1) for wv in (model.wv, make_pretrained_vectors()))
    )


def test_rarely_used_words_are_unchanged(make_topic_corpus):
    model = import_model()
    model.update([*make_topic_corpus("ab", count=300), ["c1", "a1"]])
    model.update(make_topic_corpus("a", count=300))  # This replays topic b.
    assert {word[0] for word in model.wv.changes_since(make_pretrained_vectors()).moved} == {
        "a",
        "b",
    }


def test_zero_leeway_trains_only_added_words(make_topic_corpus):
    model = import_model(leeway=0)
    model.update(make_topic_corpus("ax", count=300))
    before = model.wv["x1"]
    model.update(make_topic_corpus("ax", count=300, seed=1))
    assert np.array_equal(model.wv[WORDS], make_pretrained_vectors().vectors)
    assert not np.array_equal(model.wv["x1"], before)


def test_output_weights_are_fitted_before_training(mode, make_topic_corpus):
    model = import_model(**mode)
    text = make_topic_corpus(count=300)
    observations = []
    unfitted = model.loss(text)

    def record_progress(progress):
        if progress.stage == "fitting" and progress.tokens == progress.total:
            observations.append(
                (
                    np.array_equal(model.wv[WORDS], make_pretrained_vectors().vectors),
                    model.loss(text),
                )
            )

    model.update(text, progress=record_progress)
    assert observations[0][0]
    assert observations[0][1] < 0.9 * unfitted


def test_interrupted_update_respects_leeway(swapped_corpus):
    def raise_interrupt(progress):
        if progress.stage == "training" and progress.tokens > progress.total / 2:
            raise KeyboardInterrupt

    model = import_model(leeway=0.001)
    with pytest.raises(KeyboardInterrupt):
        model.update(swapped_corpus, progress=raise_interrupt)
    assert 0 < compute_anchor_distances(model).max() <= 0.001


@pytest.mark.parametrize("optimizer", ["rowwise", "adagrad", "sgd"])
@pytest.mark.parametrize("scale", [2.0**-20, 2.0**12])
def test_update_is_scale_invariant(mode, make_topic_corpus, optimizer, scale):
    unscaled, scaled = (
        import_model(scale=s, optimizer=optimizer, epochs=1, **mode) for s in (1, scale)
    )
    for model in (unscaled, scaled):
        model.update(make_topic_corpus("abx", count=100))
    assert np.allclose(scaled.wv.vectors / scale, unscaled.wv.vectors, atol=1e-3)


def test_update_preserves_unit_norms(make_topic_corpus):
    units = KeyedVectors(WORDS, None, make_pretrained_vectors().get_normed_vectors())
    model = Word2Vec.from_vectors(units, **OPTIONS)
    model.update(make_topic_corpus("abx", count=300))
    assert np.allclose(np.linalg.norm(model.wv.vectors, axis=1), 1)


def test_pickled_copy_updates_identically(mode, make_topic_corpus, serialize_model):
    model = import_model(**mode)
    model.update(make_topic_corpus("abx", count=200))
    copy = pickle.loads(pickle.dumps(model))
    for instance in (model, copy):
        instance.update(make_topic_corpus("axy", count=10))
    assert serialize_model(copy) == serialize_model(model)


@pytest.mark.parametrize(
    "options",
    [{"half_life": 2000}, {"max_final_vocab": 80}, {"batch_size": 100, "table_size": 1000}],
)
def test_anchors_track_removal_decay_and_eviction(make_topic_corpus, options):
    model = import_model(leeway=0.05, **options)
    model.update(make_topic_corpus(count=200))
    model.remove(["a0", "c7"])
    for seed in range(3):
        model.update(make_topic_corpus("abx", count=600, seed=seed))
    assert (
        compute_anchor_distances(model, [word for word in WORDS if word in model.wv]).max() <= 0.05
    )
    assert get_nearest_topics(model, model.wv.index_to_key[0]) == {model.wv.index_to_key[0][0]}
    assert sum(word[0] == "x" for word in model.wv) == 20


@pytest.mark.parametrize("text", [[], [["a1"]], [["z"]] * 5, [["z", "a1"]] * 5, [["y", "z"]] * 5])
def test_tiny_update_leaves_valid_vectors(mode, text):
    model = import_model(**mode)
    model.update(text)
    assert np.isfinite(model.wv.vectors).all()
    assert model.wv.vectors.any(axis=1).all()
    assert compute_anchor_distances(model).max() < 0.01


def test_clip_cosine_distance_rotates_only_distant_vectors():
    vectors, axes = np.array([[0.0, 2], [4, 3], [-1, 0]]), np.array([[1.0, 0]] * 3)
    clipped = clip_cosine_distance(vectors, axes, np.array([0.4, 0.4, 2.5]))
    assert np.allclose(clipped, [[0.6, 0.8], [0.8, 0.6], [-1, 0]])


@pytest.mark.parametrize(
    ("words", "tokenizer", "line", "used"),
    [
        ([*WORDS, ",", "<UNK>"], "words", "A1, b1.", ["a1", "b1"]),
        ([*WORDS, "A1", "B1"], "cased", "A1, b1.", ["A1", "b1"]),
        ([f"{word}-X" for word in WORDS], "whitespace", "a1-X b1-X", ["a1-X", "b1-X"]),
    ],
)
def test_import_infers_tokenizer(write_corpus_file, words, tokenizer, line, used):
    model = import_model(words, min_count=1)
    before = {word: model.wv.get_count(word) for word in words}
    assert model.update(write_corpus_file([[line]])).new_words == 0
    assert model.tokenizer == tokenizer
    assert {word for word in words if model.wv.get_count(word) > before[word]} == set(used)


def test_case_mismatch_logs_warning(make_topic_corpus, caplog):
    model = import_model([*WORDS, "A1"])
    model.update([*make_topic_corpus(count=100), ["A1", "a1"]])
    assert not caplog.text
    model.update(make_topic_corpus(count=100))
    assert "seems to be lower-cased" in caplog.text
    assert import_model([*WORDS, "A1"], tokenizer="words").tokenizer == "words"
    assert "such as 'A1'" in caplog.text


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (make_pretrained_vectors(), {"vector_size": 100}, "16 dimensions"),
        (make_pretrained_vectors(), {"max_final_vocab": 10}, "pass limit"),
        (make_pretrained_vectors(), {"leeway": -1}, "leeway"),
        (make_pretrained_vectors(), {"limit": 0}, "limit"),
        ("absent.bin", {"windw": 3}, "did you mean"),
        ("absent.bin", {}, "cannot read"),
        (make_pretrained_vectors(scale=0), {}, "norm is 0"),
        (SimpleNamespace(index_to_key=["a"], vectors=[[np.nan]]), {}, "'a' has a NaN"),
        (Word2Vec().wv, {}, "no vectors"),
        ([1.0], {}, "not list"),
    ],
)
def test_invalid_import_raises(source, options, message):
    with pytest.raises(GrowvecError, match=message):
        Word2Vec.from_vectors(source, **options)


@pytest.mark.parametrize("corrupt_slots", [lambda slots: slots + 1, lambda slots: slots[1:]])
def test_load_rejects_invalid_anchor_slots(tmp_path, corrupt_slots):
    import_model().save(tmp_path / "m.gv")
    arrays = read_model(tmp_path / "m.gv").arrays
    arrays = arrays | {"imported_slots": corrupt_slots(arrays["imported_slots"])}
    description = read_header(tmp_path / "m.gv").description
    write_tensor_file(tmp_path / "damaged.gv", arrays, MODEL_KEY, description)
    with pytest.raises(GrowvecError, match=r"is damaged: .*imported_slots"):
        Word2Vec.load(tmp_path / "damaged.gv")


@pytest.mark.parametrize(
    ("key", "corrupt_array"),
    [
        ("imported_slots", lambda slots: slots + 1),
        ("imported_slots", lambda slots: slots[1:]),
        ("imported_placing", lambda projection: projection * np.nan),
    ],
)
def test_write_model_rejects_invalid_pretrained_arrays(tmp_path, key, corrupt_array):
    path = tmp_path / "m.gv"
    import_model().save(path)
    content = path.read_bytes()
    settings, arrays = read_model(path)
    with pytest.raises(GrowvecError, match=f"not saved, because .*{key}"):
        write_model(path, ModelFile(settings, arrays | {key: corrupt_array(arrays[key])}))
    assert path.read_bytes() == content


@pytest.mark.parametrize("is_imported", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimizer": "adagrad"},
        {"optimizer": "sgd"},
        {"half_life": 1000, "max_final_vocab": 110},
    ],
)
def test_freeze_preserves_old_vectors(mode, make_topic_corpus, is_imported, options):
    options = options | mode | {"epochs": 2}
    old = make_topic_corpus(count=200)
    model = (
        import_model(**options)
        if is_imported
        else Word2Vec(vector_size=VECTOR_SIZE, **OPTIONS | options)
    )
    model.update(old)
    extras = (
        {"history": old, "tree": "rebuild"} if model.hs and not is_imported else {"history": old}
    )
    for letters, extra in (("ax", extras), ("axy", {"workers": 2})):
        words, before = list(model.wv), model.wv.vectors.tobytes()
        assert model.update(make_topic_corpus(letters, count=500), freeze=True, **extra).new_words
        assert model.wv[words].tobytes() == before


def test_example_adapts_vector_file(
    tmp_path, write_corpus_file, make_topic_corpus, swapped_corpus, monkeypatch, capsys
):
    make_pretrained_vectors().export(tmp_path / "in.txt")
    paths = (
        tmp_path / "in.txt",
        write_corpus_file(swapped_corpus + make_topic_corpus("x", count=50)),
        tmp_path / "out.bin",
    )
    monkeypatch.setattr(sys, "argv", ["adapt_vectors.py", *map(str, paths)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/adapt_vectors.py"))
    printed = capsys.readouterr().out
    assert "new x" in printed
    assert "moved a19" in printed
    assert len(KeyedVectors.load_any(paths[2])) == 100


@pytest.mark.parametrize("earlier_topics", ["", "ab"])
def test_gensim_train_respects_leeway(earlier_topics, make_topic_corpus):
    model = import_model(leeway=0.1)
    model.update(make_topic_corpus(earlier_topics, 300) if earlier_topics else [])
    model.train(make_topic_corpus("cd", 300))
    assert 0 < compute_anchor_distances(model).max() <= 0.1


def test_callback_observes_vectors_within_leeway(swapped_corpus):
    observations = []
    import_model(leeway=0.05).update(
        swapped_corpus,
        callbacks=[lambda m, _: observations.append(compute_anchor_distances(m).max())],
    )
    assert len(observations) == 5
    assert 0 < min(observations) <= max(observations) <= 0.05


def test_checkpoint_of_other_import_is_ignored(make_topic_corpus, tmp_path):
    options = {"freeze": True, "checkpoint": tmp_path / "run", "checkpoint_seconds": 0}
    import_model(scale=-1).update(make_topic_corpus("ax", 600), **options)
    assert (tmp_path / "run").exists()
    model = import_model()
    model.update(make_topic_corpus("ax", 600), **options)
    assert np.array_equal(model.wv[WORDS], make_pretrained_vectors().vectors)
