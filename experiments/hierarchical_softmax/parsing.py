"""Dependency parsing with each method's vectors, and with random ones (Peng et al., Fig. 5)."""

from pathlib import Path

from experiments.common import InMemoryCorpus, create_argument_parser, print_table
from experiments.hierarchical_softmax.methods import (
    ARCHITECTURES,
    UpdateExperiment,
    add_optimizer_argument,
    create_tree_settings,
)
from experiments.hierarchical_softmax.parser import create_random_vectors, evaluate_vectors
from experiments.hierarchical_softmax.treebank import read_split


def main(argv=None):
    parser = create_argument_parser(__doc__)
    parser.add_argument("treebank", type=Path, help="a directory with *-{train,test}.conllu[.xz]")
    add_optimizer_argument(parser)
    arguments = parser.parse_args(argv)
    forms = [word.form for sentence in read_split(arguments.treebank, "test") for word in sentence]
    corpus = InMemoryCorpus(arguments.corpus, arguments.tokens)

    def score_vectors(wv, seed=1):
        uas, las = evaluate_vectors(wv, arguments.treebank, seed)
        coverage = sum(1 for form in forms if form in wv) / len(forms)
        return {"UAS": uas, "LAS": las, "coverage": coverage}

    table = {}
    for name, sg in ARCHITECTURES.items():
        experiment = UpdateExperiment(corpus, create_tree_settings(arguments, sg))
        wv = experiment.train_reference_model().wv
        table[f"{name}, global, other seeds"] = score_vectors(wv, seed=2)
        for method, model in experiment.train_all_models().items():
            table[f"{name}, {method}"] = score_vectors(model.wv)
    table["random"] = score_vectors(create_random_vectors(wv.index_to_key, wv.vector_size))
    print_table("vectors", table, ".1%")
    return table


if __name__ == "__main__":
    main()
