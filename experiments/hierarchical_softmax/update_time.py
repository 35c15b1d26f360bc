"""CPU time to update a tree model, and the speed-up over retraining (Peng et al., Fig. 3a, b)."""

from experiments.common import (
    InMemoryCorpus,
    add_repeats_argument,
    combine_runs,
    create_argument_parser,
    print_table,
    time_update,
)
from experiments.hierarchical_softmax.methods import (
    ARCHITECTURES,
    UpdateExperiment,
    create_tree_settings,
)
from experiments.plotting import create_figure, plot_lines

UPDATE_METHODS = ("incremental", "graft")


def measure_times(experiment):
    def time_method(method, token_count):
        model, update_arguments = experiment.prepare_update(method, token_count)
        return time_update(model, **update_arguments)

    return {
        size: {method: time_method(method, size) for method in ("global", *UPDATE_METHODS)}
        for size in experiment.update_sizes
    }


def compute_speedups(times):
    return {
        size: {method: row["global"] / row[method] for method in UPDATE_METHODS}
        for size, row in times.items()
    }


def main(argv=None):
    parser = create_argument_parser(__doc__, "tree-time.png")
    add_repeats_argument(parser)
    arguments = parser.parse_args(argv)
    corpus = InMemoryCorpus(arguments.corpus, arguments.tokens)
    results = {}
    with create_figure(arguments.figure, 2, sharey=True) as all_axes:
        for axes, (name, sg) in zip(all_axes, ARCHITECTURES.items(), strict=True):
            experiment = UpdateExperiment(corpus, create_tree_settings(arguments, sg))
            # Taking the minimum also excludes the first run's compilation time.
            runs = (measure_times(experiment) for _ in range(arguments.repeats))
            results[name] = times = combine_runs(runs, min)
            print_table(f"{name}, seconds", times)
            print_table(f"{name}, speed-up", compute_speedups(times), ",.1f")
            labels = {"title": name, "xlabel": "new tokens", "ylabel": "CPU seconds"}
            plot_lines(axes, times, xscale="log", yscale="log", **labels)
    return results


if __name__ == "__main__":
    main()
