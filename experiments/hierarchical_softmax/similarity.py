"""Word similarity scores after each method of updating a tree model (Peng et al., Fig. 4)."""

from experiments.common import (
    InMemoryCorpus,
    add_dataset_arguments,
    combine_runs,
    create_argument_parser,
    print_table,
    score_models,
)
from experiments.hierarchical_softmax.methods import (
    ARCHITECTURES,
    UpdateExperiment,
    add_optimizer_argument,
    create_tree_settings,
)
from experiments.plotting import create_figure, plot_scores
from growvec.vectors.datasets import read_datasets


def score_methods(corpus, settings, datasets):
    experiment = UpdateExperiment(corpus, settings)
    models = experiment.train_all_models() | {"no update": experiment.old_model}
    return score_models(models, datasets)


def main(argv=None):
    parser = create_argument_parser(__doc__, "tree-similarity.png")
    add_dataset_arguments(parser)
    add_optimizer_argument(parser)
    arguments = parser.parse_args(argv)
    datasets = read_datasets(arguments.datasets, "utf8")
    corpus = InMemoryCorpus(arguments.corpus, arguments.tokens)
    results = {}
    with create_figure(arguments.figure, 2, height=6, sharex=True, sharey=True) as all_axes:
        for axes, (name, sg) in zip(all_axes, ARCHITECTURES.items(), strict=True):
            results[name] = combine_runs(
                score_methods(corpus, create_tree_settings(arguments, sg, seed), datasets)
                for seed in range(1, arguments.seeds + 1)
            )
            print_table(name, results[name], ".3f")
            plot_scores(axes, results[name], title=name, xlabel="Spearman's correlation")
    return results


if __name__ == "__main__":
    main()
