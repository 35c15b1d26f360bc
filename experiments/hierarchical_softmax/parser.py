"""Evaluate word vectors as the fixed features of a dependency parser (Peng et al., Fig. 5).

The parser is greedy, and a network with one hidden layer selects each transition. It is trained on
a treebank's projective training sentences and scored on all its test sentences.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.neural_network import MLPClassifier

from experiments.hierarchical_softmax.features import Lexicon, encode_features, extract_features
from experiments.hierarchical_softmax.transitions import ACTIONS, Oracle, ParserStates
from experiments.hierarchical_softmax.treebank import Word, is_projective, read_split
from growvec import KeyedVectors

HIDDEN_SIZE = 200
EPOCH_BATCH_SIZES = (256, 256, 512, 1024, 2048)
"""A growing batch size reduces gradient noise like a decaying learning rate, and is faster."""
ENCODING_BATCH_SIZE = 8192


class DependencyParser:
    def __init__(self, wv, sentences, seed=1):
        rng = np.random.default_rng(seed)
        self.lexicon = Lexicon(wv, sentences, rng)
        relations = {word.relation for sentence in sentences for word in sentence if word.head}
        self.relations = ["root", *sorted(relations)]
        self.network = MLPClassifier(
            (HIDDEN_SIZE,), learning_rate_init=0.003, shuffle=False, random_state=seed
        )
        self._train_network([sentence for sentence in sentences if is_projective(sentence)], rng)

    def parse_sentences(self, sentences):
        """Return the same words with predicted heads and relations."""
        states = ParserStates([len(sentence) for sentence in sentences])
        starts = states.buffer_starts.copy()
        vectors = self.lexicon.embed_tokens(sentences)
        relations, actions = np.divmod(self.network.classes_, len(ACTIONS))
        for active in states:
            inputs = encode_features(extract_features(states, active), vectors, len(self.relations))
            probabilities = self.network.predict_proba(inputs)
            is_valid = states.get_valid_actions(active)[:, actions]
            best = np.where(is_valid, probabilities, -1).argmax(axis=1)
            states.apply_transitions(active, actions[best], relations[best])
        return [self._extract_tree(states, *pair) for pair in zip(sentences, starts, strict=True)]

    def _extract_tree(self, states, sentence, start):
        tokens = slice(start, start + len(sentence))
        heads = np.maximum(states.heads[tokens] - start + 1, 0).tolist()
        return [
            Word(word.form, head, self.relations[relation])
            for word, head, relation in zip(sentence, heads, states.relations[tokens], strict=True)
        ]

    def _generate_examples(self, sentences):
        """Return the features of each state that the oracle visits, and its transition's class."""
        oracle = Oracle(sentences, {name: index for index, name in enumerate(self.relations)})
        states = ParserStates([len(sentence) for sentence in sentences])
        features = []
        labels = []
        for active in states:
            actions, relations = oracle.select_transitions(states, active)
            features.append(extract_features(states, active))
            labels.append(relations * len(ACTIONS) + actions)
            states.apply_transitions(active, actions, relations)
        return np.concatenate(features), np.concatenate(labels)

    def _train_network(self, sentences, rng):
        features, labels = self._generate_examples(sentences)
        vectors = self.lexicon.embed_tokens(sentences)
        classes = np.unique(labels)
        for batch_size in EPOCH_BATCH_SIZES:
            order = rng.permutation(len(labels))
            for start in range(0, len(order), ENCODING_BATCH_SIZE):
                rows = order[start : start + ENCODING_BATCH_SIZE]
                inputs = encode_features(features[rows], vectors, len(self.relations))
                self.network.set_params(batch_size=min(batch_size, len(rows)))
                self.network.partial_fit(inputs, labels[rows], classes=classes)


def compute_attachment_scores(gold_trees, predicted_trees):
    """Return the unlabeled and labeled attachment scores (UAS and LAS), excluding punctuation."""
    pairs = [
        (gold, predicted)
        for trees in zip(gold_trees, predicted_trees, strict=True)
        for gold, predicted in zip(*trees, strict=True)
        if gold.relation != "punct"
    ]
    unlabeled_matches = sum(1 for gold, predicted in pairs if gold.head == predicted.head)
    labeled_matches = sum(1 for gold, predicted in pairs if gold == predicted)
    return unlabeled_matches / len(pairs), labeled_matches / len(pairs)


def evaluate_vectors(wv, treebank_directory, seed=1):
    """Train a parser and return its UAS and LAS. `wv` maps lowercase forms to vectors."""
    training_sentences = read_split(treebank_directory, "train")
    test_sentences = read_split(treebank_directory, "test")
    parser = DependencyParser(wv, training_sentences, seed)
    return compute_attachment_scores(test_sentences, parser.parse_sentences(test_sentences))


def create_random_vectors(words, vector_size, seed=1):
    """Return the control: vectors that encode only the identity of each word."""
    vectors = np.random.default_rng(seed).standard_normal((len(words), vector_size), np.float32)
    return dict(zip(words, vectors, strict=True))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("treebank", type=Path, help="a directory with *-{train,test}.conllu[.xz]")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args(argv)
    wv = KeyedVectors.load(arguments.model)
    control = create_random_vectors(wv.index_to_key, wv.vector_size, arguments.seed)
    for name, vectors in {"model": wv, "random": control}.items():
        uas, las = evaluate_vectors(vectors, arguments.treebank, arguments.seed)
        print(f"{name}: UAS {uas:.3f}, LAS {las:.3f}", flush=True)


if __name__ == "__main__":
    main()
