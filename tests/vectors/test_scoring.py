import numpy as np
import pytest
from gensim.test.utils import datapath

from growvec import GrowvecError
from growvec.vectors.datasets import read_dataset

OPTIONS = [{}, {"restrict_vocab": 1100}, {"case_insensitive": False}, {"dummy4unknown": True}]


@pytest.fixture
def grid_vectors(make_growvec_and_gensim_vectors):
    """Word r_c is near row r plus column c, so most analogies hold. Some have a case variant."""
    rng = np.random.default_rng(0)
    rows, columns = rng.normal(size=(2, 36, 16))
    cells = {f"r{r}_{c}": rows[r] + columns[c] for r in range(36) for c in range(36)}
    cells |= {word.upper(): cells[word] for word in [*cells][::3]}
    words = rng.permutation([*cells]).tolist()
    vectors = [cells[word] + rng.normal(scale=0.4, size=16) for word in words]
    return make_growvec_and_gensim_vectors(words, np.array(vectors, np.float32))


@pytest.fixture
def questions_path(tmp_path):
    rng = np.random.default_rng(1)
    lines = []
    for section in ("first", "second"):
        lines.append(f": {section}")
        for _ in range(150):
            r, s, c, d = rng.choice(38, 4, replace=False)
            lines.append(f"r{r}_{c} r{r}_{d} r{s}_{c} r{s}_{d}")
    (tmp_path / "questions.txt").write_text("\n".join(lines))
    return tmp_path / "questions.txt"


@pytest.mark.parametrize("options", OPTIONS)
def test_evaluate_word_analogies_matches_gensim(grid_vectors, questions_path, options):
    actual, expected = (
        wv.evaluate_word_analogies(questions_path, **options) for wv in grid_vectors
    )
    assert actual == expected
    assert 0.1 < actual[0] < 0.9


@pytest.mark.filterwarnings("ignore:Call to deprecated")
def test_evaluate_word_analogies_cosmul_matches_gensim_query(grid_vectors, questions_path):
    wv, gensim_wv = grid_vectors
    _, sections = wv.evaluate_word_analogies(
        questions_path, case_insensitive=False, similarity_function="most_similar_cosmul"
    )
    for outcome in ("correct", "incorrect"):
        assert len(sections[-1][outcome]) > 20
        for a, b, c, d in sections[-1][outcome]:
            is_correct = gensim_wv.most_similar_cosmul([b, c], [a], 1)[0][0] == d
            assert is_correct == (outcome == "correct")


@pytest.mark.parametrize("options", [*OPTIONS[2:], {}, {"restrict_vocab": 200}])
def test_evaluate_word_pairs_matches_gensim(make_growvec_and_gensim_vectors, options):
    path = datapath("wordsim353.tsv")
    dataset_words = {word for pair in read_dataset(path).items for word in pair}
    words = sorted(dataset_words | {word.lower() for word in dataset_words})[:400]
    vectors = np.random.default_rng(0).normal(size=(400, 8)).astype(np.float32)
    actual, expected = (
        wv.evaluate_word_pairs(path, **options)
        for wv in make_growvec_and_gensim_vectors(words, vectors)
    )
    np.testing.assert_allclose(np.hstack(actual), np.hstack(expected), atol=1e-5)


def test_evaluation_without_known_words(grid_vectors, tmp_path):
    (tmp_path / "set").write_text("a b c d")
    assert grid_vectors[0].evaluate_word_analogies(tmp_path / "set")[0] == 0
    with pytest.raises(GrowvecError, match="two pairs"):
        grid_vectors[0].evaluate_word_pairs(datapath("wordsim353.tsv"))
