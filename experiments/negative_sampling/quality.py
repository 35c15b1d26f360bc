"""Similarity and analogy scores of batch, mini-batch and incremental SGNS (Kaji and Kobayashi)."""

from experiments.common import (
    InMemoryCorpus,
    add_dataset_arguments,
    combine_runs,
    create_argument_parser,
    print_table,
    score_models,
)
from experiments.negative_sampling import BATCH_SIZES, create_sgns_settings
from experiments.plotting import create_figure, plot_scores
from growvec import Word2Vec
from growvec.vectors.datasets import read_datasets


def train_models(corpus, arguments, seed):
    models = {}
    for method in BATCH_SIZES:
        settings = create_sgns_settings(arguments, method, seed)
        models[method] = Word2Vec(corpus[:], min_count=arguments.min_count, **settings)
    return models


def main(argv=None):
    parser = create_argument_parser(__doc__, "noise-quality.png")
    add_dataset_arguments(parser)
    parser.add_argument("--min-count", type=int, default=5)
    arguments = parser.parse_args(argv)
    datasets = read_datasets(arguments.datasets, "utf8")
    corpus = InMemoryCorpus(arguments.corpus, arguments.tokens)
    table = combine_runs(
        score_models(train_models(corpus, arguments, seed), datasets)
        for seed in range(1, arguments.seeds + 1)
    )
    print_table("test set", table, ".3f")
    with create_figure(arguments.figure, 1, height=5.5) as (axes,):
        plot_scores(axes, table, xlabel="Spearman's correlation, or accuracy")
    return table


if __name__ == "__main__":
    main()
