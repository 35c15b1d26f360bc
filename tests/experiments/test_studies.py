"""Run each study on a small corpus, and check the calculations behind its results."""

import gzip
from argparse import Namespace
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import ortho_group

from experiments.common import InMemoryCorpus, combine_runs, print_table, score_models
from experiments.hierarchical_softmax import distance, error_bound, similarity, tree_change
from experiments.hierarchical_softmax import update_time as tree_update_time
from experiments.hierarchical_softmax.methods import (
    UpdateExperiment,
    create_tree_settings,
    get_model_arrays,
    rebuild_old_tree,
)
from experiments.negative_sampling import BATCH_SIZES, create_sgns_settings, quality
from experiments.negative_sampling import update_time as sgns_update_time
from growvec import KeyedVectors, Word2Vec
from growvec.vectors.datasets import read_datasets

ARGUMENTS = Namespace(vector_size=100, epochs=1)
OLD_TOKEN_COUNT = 40_000
NEW_TOKEN_COUNT = 20_000


@pytest.fixture
def corpus_path(make_topic_corpus, write_corpus_file):
    """The last third of the corpus replaces topic d with topic e."""
    old_lines = make_topic_corpus("abcd", 4000, 80)
    return write_corpus_file(old_lines + make_topic_corpus("abce", 2000, 80, seed=1))


@pytest.fixture
def experiment(corpus_path):
    return UpdateExperiment(InMemoryCorpus(corpus_path), create_tree_settings(ARGUMENTS, sg=False))


@pytest.fixture
def pairs_path(write_corpus_file):
    words = [f"{topic}{index}" for topic in "ab" for index in range(8)]
    lines = [(a, b, "1" if a[0] == b[0] else "0") for a, b in combinations(words, 2)]
    return write_corpus_file(lines, "pairs")


@pytest.fixture
def run_study(corpus_path, tmp_path):
    def run_main(study, *arguments):
        figure = tmp_path / "figure.png"
        results = study.main([*map(str, [corpus_path, *arguments, "--figure", figure])])
        assert figure.read_bytes().startswith(b"\x89PNG")
        return results

    return run_main


@pytest.fixture
def token_count_timer(monkeypatch):
    """Replace an update's time with the number of tokens that it reads, which is deterministic."""

    def count_tokens_read(model, **update_arguments):
        history = update_arguments.get("history")
        token_count = model.update(**update_arguments).tokens
        return token_count + (len(history.getvalue().split()) if history else 0)

    for study in (tree_update_time, sgns_update_time):
        monkeypatch.setattr(study, "time_update", count_tokens_read)


def test_corpus_slices_at_token_boundaries_and_preserves_lines(tmp_path):
    path = tmp_path / "text.gz"
    path.write_bytes(gzip.compress(" a  bé\r\n\nc d".encode()))
    assert [len(InMemoryCorpus(path, token_count)) for token_count in (None, 3, 4)] == [4, 3, 4]
    assert InMemoryCorpus(path)[1:].read().decode() == "bé\r\n\nc d"
    assert InMemoryCorpus(path, 3)[:].read().decode().split() == ["a", "bé", "c"]
    with pytest.raises(SystemExit, match="the corpus's 4"):
        InMemoryCorpus(path, 5)


def test_print_table_shows_mean_and_standard_deviation(capsys):
    print_table("size", combine_runs({1000: {"x": x}} for x in (1.0, 2.0, 3.0)), ".1f")
    assert capsys.readouterr().out == "| size | x |\n| --- | --- |\n| 1,000 | 2.0 ± 1.0 |\n\n"


def test_score_models_uses_only_items_that_all_models_cover(write_corpus_file):
    angles = np.array([0, 0.1, 0.5, 3])
    vectors = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    models = {n: Namespace(wv=KeyedVectors([*"abcd"][:n], None, vectors[:n])) for n in (3, 4)}
    datasets = read_datasets([write_corpus_file(["ab2", "ac1", "ad3"], "pairs")], "utf8")
    assert score_models(models, datasets)["pairs"] == {3: 1, 4: 1}
    assert score_models({4: models[4]}, datasets)["pairs"] == {4: -0.5}


def test_only_graft_replays_and_only_reserved_tree_omits_new_words(experiment):
    models = experiment.train_all_models()
    assert [name for name, model in models.items() if model.replay_ratio] == ["graft"]
    assert [name for name, model in models.items() if "e0" not in model.wv] == ["T-Reserved"]
    assert "e0" not in experiment.old_model.wv


def test_tree_change_matches_incremental_update_report(run_study, experiment):
    by_size, by_depth = run_study(tree_change, "--vector-size", 100)
    assert [*by_size] == [2, 20, 200, 2000, NEW_TOKEN_COUNT]
    model, update_arguments = experiment.prepare_update("incremental", NEW_TOKEN_COUNT)
    report = model.update(**update_arguments)
    largest = by_size[NEW_TOKEN_COUNT]
    assert largest["new words"] == 80
    assert largest["codes, rebuilt"] == pytest.approx(100 * report.changed_codes / 320)
    assert largest["nodes, rebuilt"] == pytest.approx(100 * report.affected_nodes / 399)
    assert by_size[2]["nodes, eq. 8"] < largest["nodes, eq. 8"] < largest["nodes, rebuilt"]
    # Both equations start at the node where the old and new paths diverge.
    shallowest = next(row for row in by_depth.values() if row["ascents"])
    assert shallowest["descents"] == shallowest["ascents"]


def test_count_steps_by_depth_matches_changed_codes(experiment):
    def compute_codes(model):
        parents = get_model_arrays(model)["tree_parents"]
        codes = []
        for branch in parents[::2]:
            code = ""
            while branch >= 0:
                code = str(branch & 1) + code
                branch = parents[branch | 1]
            codes.append(code)
        return codes

    model = experiment.train_model("incremental")
    counts = get_model_arrays(experiment.old_model)["counts"]
    old_codes = compute_codes(experiment.old_model)
    new_codes = compute_codes(model)
    rebuilt = rebuild_old_tree(experiment.old_model, model)
    for depth, row in tree_change.count_steps_by_depth(rebuilt, counts).items():
        nodes = {code[:depth] for code in new_codes if len(code) > depth}
        step_count = sum(
            count
            for old_code, new_code, count in zip(old_codes, new_codes, counts, strict=False)
            if len(new_code) > depth and old_code[: depth + 1] != new_code[: depth + 1]
        )
        assert row["ascents"] == pytest.approx(step_count / len(nodes))


@pytest.mark.usefixtures("token_count_timer")
def test_tree_update_time_passes_expected_text_to_each_method(run_study):
    for times in run_study(tree_update_time, "--repeats", 1, "--tokens", 6000).values():
        assert times[200] == {"global": 4200, "incremental": 4200, "graft": 200}
        assert tree_update_time.compute_speedups(times)[2000] == {"incremental": 1, "graft": 3}


def test_compare_vectors_aligns_rotated_but_not_unrelated_vectors():
    vectors, unrelated = np.random.default_rng(0).normal(size=(2, 2000, 50))
    rotated = distance.compare_vectors(vectors, 3 * vectors @ ortho_group.rvs(50, random_state=0))
    assert rotated["Euclidean"] > 1.3
    assert rotated["Euclidean, aligned"] == pytest.approx(0, abs=1e-6)
    assert [*distance.compare_vectors(vectors, unrelated).values()] == pytest.approx(
        2 * [2 / 50, 1, 2**0.5], rel=0.02
    )


@pytest.mark.usefixtures("topic_ordered_tree")
def test_distance_of_every_method_is_below_shuffled_control(corpus_path):
    for table in distance.main([str(corpus_path), "--default-steps"]).values():
        aligned = {name: row["Euclidean, aligned"] for name, row in table.items()}
        assert aligned.pop("shuffled words") == pytest.approx(2**0.5, rel=0.05)
        assert max(aligned.values()) < 1.1
        assert min(aligned.values()) > 0  # The reference model is an independent run.


def test_similarity_of_every_method_separates_topics(run_study, pairs_path):
    for table in run_study(similarity, pairs_path, "--seeds", 2).values():
        assert np.shape([*table["pairs"].values()]) == (5, 2)
        assert np.min([*table["pairs"].values()]) > 0.8


def test_compute_bound_matches_published_examples():
    assert error_bound.compute_bound(1e-10, 0.025) == pytest.approx(5.7e-10, rel=0.01, abs=0)
    assert error_bound.compute_bound(1e-10, 0.025e-4) == pytest.approx(5.0e-10, rel=0.01, abs=0)
    assert error_bound.compute_bound(1e-10, 0.2) == np.inf


def test_retrain_with_same_tree_preserves_tree_and_resets_weights(experiment):
    model = experiment.old_model
    untrained = error_bound.retrain_with_same_tree(model, [], seed=2)
    words, nodes = error_bound.get_word_and_node_vectors(untrained)
    assert np.abs(words).max() <= 0.01 < np.abs(model.wv.vectors).max()
    assert not nodes.any()
    old_text = experiment.corpus[:OLD_TOKEN_COUNT]
    retrained = error_bound.retrain_with_same_tree(model, old_text, seed=2)
    expected_parents = get_model_arrays(model)["tree_parents"]
    assert (get_model_arrays(retrained)["tree_parents"] == expected_parents).all()
    errors = error_bound.compute_node_errors(retrained, model)
    assert errors.mean() < error_bound.compute_node_errors(untrained, model).mean() / 2


def test_error_bound_reports_every_node(run_study):
    by_interpretation, by_moved_count = run_study(error_bound)
    assert by_interpretation["κ in tokens"]["Δη"] == pytest.approx(0.025 / 11, rel=1e-3)
    assert by_interpretation["as published"]["% of nodes within"] == 0
    assert sum(row["nodes"] for row in by_moved_count.values()) == 399


def test_sgns_methods_separate_topics_and_produce_distinct_vectors(
    run_study, corpus_path, pairs_path, write_corpus_file
):
    questions = [(f"a{index}", f"b{index}", "a79", "d0") for index in range(20)]
    table = run_study(quality, pairs_path, write_corpus_file(questions, "questions"), "--seeds", 1)
    assert np.min([*table["mean similarity"].values()]) > 0.8
    assert np.max([*table["mean analogy"].values()]) == 0  # Topic d is the wrong answer.
    all_settings = (create_sgns_settings(ARGUMENTS, method) for method in BATCH_SIZES)
    models = (Word2Vec(corpus_path, **settings) for settings in all_settings)
    assert len({model.wv["a0"].tobytes() for model in models}) == 3


@pytest.mark.usefixtures("token_count_timer")
def test_sgns_update_time_compares_new_text_with_all_text(run_study):
    times = run_study(sgns_update_time, "--repeats", 1, "--tokens", 15_000)
    assert times[9000] == {"batch": 10_000, "mini-batch": 1000, "incremental": 1000}
    assert sgns_update_time.compute_savings(times)[9000]["incremental"] == pytest.approx(0.9)
