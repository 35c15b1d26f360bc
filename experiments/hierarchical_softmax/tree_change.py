"""How much of the tree an update changes, and at what depths (Peng et al., Figs. 2 and 3c)."""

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
from growvec.kernels.sampling import NO_TARGET
from growvec.objectives.tree_rebuild import compute_paths


def compute_change_percentages(old_model, rebuilt, graft_report):
    """The column "nodes, eq. 8" is the paper's definition of affected nodes."""
    word_count = len(old_model.wv)
    node_count = len(rebuilt.source_nodes)
    _, exited_nodes = flatten_paths(rebuilt.exited_paths)
    return {
        "new words": graft_report.new_words,
        "codes, rebuilt": 100 * len(rebuilt.recoded_words) / word_count,
        "codes, grafted": 100 * graft_report.changed_codes / word_count,
        "nodes, rebuilt": 100 * len(rebuilt.affected_nodes) / node_count,
        "nodes, grafted": 100 * graft_report.affected_nodes / node_count,
        "nodes, eq. 8": 100 * len(np.unique(exited_nodes)) / node_count,
    }


def compute_subsampled_counts(model):
    """Return each word's expected count after subsampling."""
    counts = get_model_arrays(model)["counts"]
    ratios = model.sample * counts.sum() / counts
    return counts * np.minimum(np.sqrt(ratios) + ratios, 1)


def count_steps_by_depth(rebuilt, counts):
    """Return the mean steps per node in a CBOW pass with `counts`. The root has depth 0."""
    node_count = len(rebuilt.source_nodes)
    all_paths = compute_paths(rebuilt.parents, node_count + 1)
    depths = np.empty(node_count, int)
    depths[flatten_paths(all_paths)[1]] = np.nonzero(all_paths != NO_TARGET)[1]
    level_sizes = np.bincount(depths)
    means = {}
    for name, paths in {"ascents": rebuilt.entered_paths, "descents": rebuilt.exited_paths}.items():
        rows, nodes = flatten_paths(paths)
        steps = np.bincount(depths[nodes], counts[rebuilt.recoded_words[rows]], len(level_sizes))
        means[name] = steps / level_sizes
    return {
        depth: {name: means[name][depth] for name in means} for depth in range(len(level_sizes))
    }


def main(argv=None):
    parser = create_argument_parser(__doc__, "tree-change.png")
    parser.set_defaults(vector_size=1)  # The tree does not depend on the vectors.
    arguments = parser.parse_args(argv)
    corpus = InMemoryCorpus(arguments.corpus, arguments.tokens)
    experiment = UpdateExperiment(corpus, create_tree_settings(arguments, sg=False))
    old_model = experiment.old_model
    by_size = {}
    for token_count in experiment.update_sizes:
        model, update_arguments = experiment.prepare_update("graft", token_count)
        graft_report = model.update(**update_arguments)
        # The paper's method would build this tree, and then make a pass over the old text.
        rebuilt = rebuild_old_tree(old_model, model)
        by_size[token_count] = compute_change_percentages(old_model, rebuilt, graft_report)
    by_depth = count_steps_by_depth(rebuilt, compute_subsampled_counts(old_model))

    print(f"{experiment.old_token_count:,} old tokens, {len(old_model.wv):,} old words\n")
    print_table("new tokens", by_size)
    print_table("depth", by_depth)
    with create_figure(arguments.figure, 3) as (code_axes, node_axes, depth_axes):
        scales = {"xlabel": "new tokens", "xscale": "log", "yscale": "log"}
        for axes, kind in {code_axes: "codes", node_axes: "nodes"}.items():
            columns = [name for name in by_size[token_count] if name.startswith(kind)]
            plot_lines(axes, by_size, columns, title=f"% of {kind} changed", **scales)
        title = "Steps for each node, largest update"
        plot_lines(depth_axes, by_depth, title=title, xlabel="depth", yscale="log")
    return by_size, by_depth


if __name__ == "__main__":
    main()
