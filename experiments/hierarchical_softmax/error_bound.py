"""The bound on an inner node's error, compared with the measured error (Peng et al., eq. 10).

The error is the mean absolute difference between a node's vector and that of a retrained CBOW
model. That model uses the same tree, so that the nodes correspond, and is aligned by the rotation
that fits its word vectors.
"""

import copy
from dataclasses import replace

import numpy as np

from experiments.common import InMemoryCorpus, create_argument_parser, print_table
from experiments.hierarchical_softmax.methods import (
    UpdateExperiment,
    create_tree_settings,
    flatten_paths,
    get_model_arrays,
    rebuild_old_tree,
)
from experiments.plotting import create_figure, plot_lines
from growvec import Word2Vec
from growvec.linalg import compute_rotation

# The values in the paper's worked example.
UPDATE_RATIO = 0.1
EPSILON = 5
PUBLISHED_RATE_CHANGE = 1e-10


def compute_bound(rate_change, rate, epsilon=EPSILON):
    """Return ξ for one moved word, from (1 - (η + Δη) ε) ξ ≤ Δη ε."""
    denominator = 1 - (rate + rate_change) * epsilon
    return rate_change * epsilon / denominator if denominator > 0 else np.inf


def compute_rate_changes(experiment, updated_model):
    """Return Δη = η₀ |κ/(φ + 1) - κ′/(φ′ + 1)|, for φ tokens, under each interpretation of κ.

    The paper defines κ as the tokens trained so far, which gives the largest Δη at the end of the
    old text. Its example uses the vocabulary size for κ.
    """
    old_token_count = experiment.old_token_count

    def compute_change(old_kappa, new_kappa):
        old_fraction = old_kappa / (old_token_count + 1)
        return updated_model.alpha * abs(old_fraction - new_kappa / (len(experiment.corpus) + 1))

    return {
        "as published": PUBLISHED_RATE_CHANGE,
        "κ in words": compute_change(len(experiment.old_model.wv), len(updated_model.wv)),
        "κ in tokens": compute_change(old_token_count, old_token_count),
    }


def get_word_and_node_vectors(model):
    arrays = get_model_arrays(model)
    return [arrays[layer][:, : model.vector_size] for layer in ("inputs", "outputs")]


def retrain_with_same_tree(model, source, seed):
    model_file, *metadata = model.__getstate__()
    arrays = copy.deepcopy(model_file.arrays)
    inputs = arrays["inputs"]
    inputs[:] = arrays["outputs"][:] = 0
    size = model.vector_size
    inputs[:, :size] = np.random.default_rng(seed).uniform(-1, 1, (len(inputs), size)) / size
    model_file = model_file._replace(settings=replace(model.settings, seed=seed), arrays=arrays)
    retrained = Word2Vec()
    retrained.__setstate__((model_file, *metadata))
    retrained.update(source, tree="fixed")
    return retrained


def compute_node_errors(model, reference):
    words, nodes = get_word_and_node_vectors(model)
    reference_words, reference_nodes = get_word_and_node_vectors(reference)
    aligned_nodes = nodes @ compute_rotation(words, reference_words)
    return np.abs(aligned_nodes - reference_nodes).mean(axis=1)[:-1]


def main(argv=None):
    arguments = create_argument_parser(__doc__, "tree-bound.png").parse_args(argv)
    corpus = InMemoryCorpus(arguments.corpus, arguments.tokens)
    experiment = UpdateExperiment(corpus, create_tree_settings(arguments, sg=False), UPDATE_RATIO)
    model = experiment.train_model("incremental")
    reference, control = (retrain_with_same_tree(model, corpus[:], seed) for seed in (2, 3))
    errors = compute_node_errors(model, reference)
    control_errors = compute_node_errors(control, reference)
    _, exited_nodes = flatten_paths(rebuild_old_tree(experiment.old_model, model).exited_paths)
    moved_counts = np.bincount(exited_nodes, minlength=len(errors))

    rate_changes = compute_rate_changes(experiment, model)
    bounds = {name: compute_bound(change, model.alpha) for name, change in rate_changes.items()}
    by_interpretation = {
        name: {
            "Δη": rate_changes[name],
            "ξ": bound,
            "% of nodes within": 100 * (errors <= moved_counts * bound)[moved_counts > 0].mean(),
        }
        for name, bound in bounds.items()
    }
    bins = np.frexp(moved_counts)[1]  # 0, 1, 2 to 3, 4 to 7, and so on.
    by_moved_count = {}
    for bin_index in np.unique(bins):
        node_mask = bins == bin_index
        moved_count = int(np.median(moved_counts[node_mask]))
        by_moved_count[moved_count] = {
            "nodes": int(node_mask.sum()),
            "incremental": np.median(errors[node_mask]),
            "retrained again": np.median(control_errors[node_mask]),
        } | {f"bound, {name}": moved_count * bound for name, bound in bounds.items()}

    print(f"The largest element of a word vector is {np.abs(model.wv.vectors).max():.2f}\n")
    print_table("interpretation", by_interpretation)
    print_table("words moved", by_moved_count)
    with create_figure(arguments.figure, 1, height=4) as (axes,):
        rows = {count: row for count, row in by_moved_count.items() if count}
        columns = [name for name in by_moved_count[moved_count] if name != "nodes"]
        labels = {"xlabel": "words that eq. 8 moves out of the node", "ylabel": "error per element"}
        plot_lines(axes, rows, columns, xscale="log", yscale="log", **labels)
        axes.set_ylim(bottom=1e-13)  # Leaves space for the legend.
    return by_interpretation, by_moved_count


if __name__ == "__main__":
    main()
