import numpy as np
import pytest
from scipy import stats

from growvec import GrowvecError, KeyedVectors, evaluate
from growvec.reports.evaluation import compute_bootstrap_interval


@pytest.fixture
def dataset_directory(tmp_path):
    """Words of one topic are similar, and each analogy maps one topic to another."""
    pairs = [f"w{n}\tw{n + step}\t{step % 2 == 0:d}" for n in range(100) for step in (30, 31)]
    (tmp_path / "pairs.txt").write_text("\n".join([*pairs, "w1\tunknown\t1"]))
    questions = [f"w{n} w{n + 1} w{n + 30} w{n + 31}" for n in range(200)]
    (tmp_path / "analogies.txt").write_text("\n".join([": near", *questions, ": far", "a b c d"]))
    return tmp_path


def test_evaluate_matches_keyed_vectors_methods(base_model, dataset_directory):
    results = {
        (r.measure, r.section): (r.items, *r.scores)
        for r in evaluate(base_model, dataset_directory)
    }
    items, score = results["Spearman", None]
    assert (items, score.known) == (201, 200)
    assert score.value == pytest.approx(
        base_model.wv.evaluate_word_pairs(dataset_directory / "pairs.txt")[1][0]
    )
    assert score.interval[0] < score.value < score.interval[1]
    for measure, function in (("3CosAdd", "most_similar"), ("3CosMul", "most_similar_cosmul")):
        expected, _ = base_model.wv.evaluate_word_analogies(
            dataset_directory / "analogies.txt", similarity_function=function
        )
        assert results[measure, None][1].value == results[measure, "near"][1].value == expected > 0
        assert results[measure, "far"][1].value is None


def test_evaluate_measures_change_on_shared_items(base_model, dataset_directory):
    words = [f"w{n}" for n in range(90)]
    subset = KeyedVectors(words, None, base_model.wv[words])
    random_vectors = KeyedVectors(words, None, np.random.default_rng(0).random((90, 4), np.float32))
    first, same, noise = evaluate(
        [base_model, subset, random_vectors], dataset_directory / "pairs.txt"
    )[0].scores
    assert (first.change, same.known, same.change, same.change_interval) == (None, 119, 0, (0, 0))
    assert noise.change_interval[0] < noise.change < noise.change_interval[1] < -0.5


def test_held_out_accepts_generator_and_requires_trainable_model(base_model, make_zipf_corpus):
    text = make_zipf_corpus(1, 200)
    (result,) = evaluate([base_model, base_model.wv, base_model], held_out=iter(text))
    assert [score.value for score in result.scores] == [
        base_model.loss(text),
        None,
        base_model.loss(text),
    ]
    with pytest.raises(GrowvecError, match="needs a growvec model"):
        evaluate(base_model.wv, held_out=text)


def test_bootstrap_interval_matches_binomial_interval():
    outcomes = np.arange(400) < 100
    interval = compute_bootstrap_interval(
        lambda items: outcomes[items].mean(axis=-1), np.arange(400)
    )
    assert interval == pytest.approx(
        np.divide(stats.binom.interval(0.95, 400, 0.25), 400), abs=0.005
    )
