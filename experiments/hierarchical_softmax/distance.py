"""The distance from each method's word vectors to a retrained model's (Peng et al., Table 1)."""

import numpy as np

from experiments.common import InMemoryCorpus, create_argument_parser, print_table
from experiments.hierarchical_softmax.methods import (
    ARCHITECTURES,
    UpdateExperiment,
    add_optimizer_argument,
    create_tree_settings,
)
from growvec.linalg import compute_cosines, compute_rotation, normalize_rows

SAMPLE_SIZE = 5000


def compute_distances(first, second):
    differences = first - second
    return {
        "MSE": np.mean(differences**2),
        "1 - cos": 1 - compute_cosines(first, second).mean(),
        "Euclidean": np.linalg.norm(differences, axis=1).mean(),
    }


def compare_vectors(vectors, reference):
    """Compare the first rows at unit length. Fit the rotation to the rest, to avoid overfitting."""
    sample_size = min(SAMPLE_SIZE, len(vectors) // 2)
    sample, remainder = np.split(normalize_rows(vectors), [sample_size])
    target, target_remainder = np.split(normalize_rows(reference), [sample_size])
    aligned = compute_distances(sample @ compute_rotation(remainder, target_remainder), target)
    aligned = {f"{name}, aligned": distance for name, distance in aligned.items()}
    return compute_distances(sample, target) | aligned


def compare_methods(experiment):
    rng = np.random.default_rng(1)
    words = experiment.old_model.wv.index_to_key
    words = [words[row] for row in rng.permutation(len(words))]
    models = experiment.train_all_models() | {"no update": experiment.old_model}
    vectors = {name: model.wv[words] for name, model in models.items()}
    vectors["shuffled words"] = rng.permutation(vectors["global"])
    reference = experiment.train_reference_model().wv[words]
    return {name: compare_vectors(rows, reference) for name, rows in vectors.items()}


def main(argv=None):
    parser = create_argument_parser(__doc__)
    add_optimizer_argument(parser)
    arguments = parser.parse_args(argv)
    corpus = InMemoryCorpus(arguments.corpus, arguments.tokens)
    results = {}
    for name, sg in ARCHITECTURES.items():
        experiment = UpdateExperiment(corpus, create_tree_settings(arguments, sg))
        results[name] = compare_methods(experiment)
        print_table(name, results[name], "#.3g")
    return results


if __name__ == "__main__":
    main()
