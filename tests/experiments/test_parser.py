import lzma
import re
from itertools import product

import numpy as np
import pytest

from experiments.hierarchical_softmax import parsing
from experiments.hierarchical_softmax.parser import (
    compute_attachment_scores,
    create_random_vectors,
    evaluate_vectors,
    main,
)
from experiments.hierarchical_softmax.transitions import Oracle, ParserStates
from experiments.hierarchical_softmax.treebank import Word, is_projective, read_split
from growvec import Word2Vec

CATEGORIES = ("the", "noun", "verb", "with")
FORMS_PER_CATEGORY = 200


def enumerate_trees(n):
    def has_path_to_root(heads, position):
        for _ in heads:
            position = position and heads[position - 1]
        return position == 0

    return [
        [Word("w", head, "ab"[i % 2] if head else "root") for i, head in enumerate(heads)]
        for heads in product(range(n + 1), repeat=n)
        if heads.count(0) == 1 and all(has_path_to_root(heads, i + 1) for i in range(n))
    ]


def generate_sentence(rng, form_indices):
    """Sample from the grammar: [the] noun verb ([with] [the] noun)* period."""
    rows = []

    def add_noun_phrase(relation, *optional):
        modifiers = [pair for pair in optional if rng.random() < 0.5]
        noun = len(rows) + len(modifiers) + 1
        rows.extend((category, noun, name) for category, name in modifiers)
        rows.append(("noun", None, "obl" if ("with", "case") in modifiers else relation))

    add_noun_phrase("nsubj", ("the", "det"))
    rows.append(("verb", 0, "root"))
    verb = len(rows)
    for _ in range(rng.integers(4)):
        add_noun_phrase("obj", ("with", "case"), ("the", "det"))
    words = [
        Word(f"{category}{rng.choice(form_indices)}", verb if head is None else head, relation)
        for category, head, relation in rows
    ]
    return [*words, Word(".", verb, "punct")]


def format_conllu(sentences):
    return "".join(
        "".join(f"{i}\t{f}\t_\t_\t_\t_\t{h}\t{r}\t_\t_\n" for i, (f, h, r) in enumerate(words, 1))
        + "\n"
        for words in sentences
    )


def write_treebank(directory, training_sentence_count):
    """The splits share no words, so only the vectors can indicate a test word's category."""
    rng = np.random.default_rng(0)
    seen, unseen = np.split(np.arange(FORMS_PER_CATEGORY), 2)
    for split, count, form_indices in (
        ("train", training_sentence_count, seen),
        ("test", 100, unseen),
    ):
        sentences = [generate_sentence(rng, form_indices) for _ in range(count)]
        (directory / f"toy-ud-{split}.conllu").write_text(format_conllu(sentences))
    return directory


def generate_corpus():
    rng = np.random.default_rng(1)
    return [[word.form for word in generate_sentence(rng, FORMS_PER_CATEGORY)] for _ in range(5000)]


@pytest.fixture(scope="module")
def synthetic_treebank(tmp_path_factory):
    return write_treebank(tmp_path_factory.mktemp("treebank"), 1000)


def test_read_split_skips_comments_multiword_tokens_and_empty_nodes(tmp_path):
    empty_fields = "\t_" * 8 + "\n"
    words = format_conllu([[Word("Do", 0, "root"), Word("n't", 1, "advmod:neg")]]).strip()
    text = f"# text = Don't\n1-2\tDon't{empty_fields}{words}\n2.1\tgo{empty_fields}\n{words}"
    (tmp_path / "x-ud-dev.conllu.xz").write_bytes(lzma.compress(text.encode()))
    assert read_split(tmp_path, "dev") == 2 * [[("do", 0, "root"), ("n't", 1, "advmod")]]
    with pytest.raises(FileNotFoundError, match="train"):
        read_split(tmp_path, "train")


def test_oracle_rebuilds_every_projective_tree():
    trees = [tree for n in range(1, 6) for tree in enumerate_trees(n) if is_projective(tree)]
    assert len(trees) == 1 + 2 + 7 + 30 + 143  # C(3n - 2, n - 1)/n for n words.
    oracle = Oracle(trees, {"a": 1, "b": 2})
    states = ParserStates([len(tree) for tree in trees])
    for active in states:
        actions, relations = oracle.select_transitions(states, active)
        assert states.get_valid_actions(active)[np.arange(len(active)), actions].all()
        states.apply_transitions(active, actions, relations)
    words = []
    offsets = []
    for tree in trees:
        offsets += [len(words)] * len(tree)
        words += tree
    heads = np.maximum(states.heads[1:] - offsets, 0)
    assert heads.tolist() == [word.head for word in words]
    assert [("root", "a", "b")[r] for r in states.relations[1:]] == [w.relation for w in words]


def test_attachment_scores_compare_heads_and_relations_without_punctuation():
    gold = [("a", 2, "det"), ("b", 0, "root"), ("c", 2, "obj"), ("d", 2, "obl"), (".", 2, "punct")]
    predicted = [
        ("a", 2, "det"),
        ("b", 0, "root"),
        ("c", 2, "obl"),
        ("d", 3, "obl"),
        (".", 4, "obj"),
    ]
    trees = ([[Word(*word) for word in tree]] for tree in (gold, predicted))
    assert compute_attachment_scores(*trees) == (0.75, 0.5)


def test_parser_generalizes_only_with_informative_vectors(synthetic_treebank):
    forms = {
        f"{category}{n}": category for category in CATEGORIES for n in range(FORMS_PER_CATEGORY)
    }
    noise = create_random_vectors(forms, 16)
    category_vectors = create_random_vectors(CATEGORIES, 16, seed=2)
    informative_vectors = {
        form: category_vectors[category] + 0.2 * noise[form] for form, category in forms.items()
    }
    assert min(evaluate_vectors(informative_vectors, synthetic_treebank)) > 0.98
    assert evaluate_vectors(noise, synthetic_treebank)[1] < 0.75


def test_evaluate_vectors_rejects_disjoint_vocabulary(synthetic_treebank):
    with pytest.raises(ValueError, match="no word"):
        evaluate_vectors({"other": np.ones(4)}, synthetic_treebank)


def test_parser_command_scores_model_above_control(synthetic_treebank, tmp_path, capsys):
    Word2Vec(generate_corpus(), window=1, workers=1).save(tmp_path / "toy.gv")
    main([str(tmp_path / "toy.gv"), str(synthetic_treebank)])
    model_score, control_score = map(float, re.findall(r"LAS (\S+)", capsys.readouterr().out))
    assert model_score > control_score + 0.2


def test_parsing_study_scores_every_method_above_control(write_corpus_file, tmp_path):
    paths = write_corpus_file(generate_corpus()), write_treebank(tmp_path, 100)
    table = parsing.main([*map(str, paths), "--default-steps", "--epochs", "5"])
    control = table.pop("random")
    assert len(table) == 10
    assert min(row["LAS"] for row in table.values()) > control["LAS"] + 0.05
