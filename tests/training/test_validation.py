import pytest

from growvec import Corpus, GrowvecError, Word2Vec
from growvec.cli.app import main

OPTIONS = {"vector_size": 16, "workers": 1, "epochs": 1}


def add_punctuation(lines):
    return [[line[0].upper(), *line[1:-1], f"{line[-1]}."] for line in lines]


def test_update_rejects_raw_text_for_normalized_model(
    make_topic_corpus, write_corpus_file, serialize_model
):
    model = Word2Vec(make_topic_corpus(), **OPTIONS)
    path = write_corpus_file(add_punctuation(make_topic_corpus(seed=1)))
    expected = serialize_model(model)
    for source in (path, add_punctuation(make_topic_corpus(seed=1))):
        with pytest.raises(GrowvecError, match="tokenizer mismatch: tokens such as"):
            model.update(source)
    assert serialize_model(model) == expected
    assert model.update(path, tokenizer="words").new_words == 0
    assert model.tokenizer == "whitespace"
    assert model.update(path, tokenizer="whitespace").new_words == 160


def test_update_accepts_matching_tokens(make_topic_corpus, write_corpus_file):
    assert (
        Word2Vec(make_topic_corpus(), **OPTIONS)
        .update(write_corpus_file(make_topic_corpus("ax")))
        .new_words
        == 20
    )
    raw_model = Word2Vec(
        [*add_punctuation(make_topic_corpus("a")), *make_topic_corpus("b")], **OPTIONS
    )
    assert raw_model.update(add_punctuation(make_topic_corpus("b"))).new_words == 40


def test_update_requires_tokenize_function_after_reload(
    make_topic_corpus, write_corpus_file, tmp_path
):
    def get_stems(line):
        return [token[:2] for token in line.split()]

    path = write_corpus_file(make_topic_corpus())
    model_path = tmp_path / "m.gv"
    Word2Vec(Corpus(path, tokenize=get_stems), **OPTIONS).save(model_path)
    model = Word2Vec.load(model_path)
    with pytest.raises(GrowvecError, match="split by a tokenize function"):
        model.update(path)
    assert model.update(Corpus(path, tokenize=get_stems)).new_words == 0
    assert model.update([["a1", "a2"]]).tokens == 2
    assert main(["update", str(model_path), str(path)]) == 1
    assert main(["update", str(model_path), str(path), "--tokenizer", "whitespace"]) == 0
