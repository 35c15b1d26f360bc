import pytest

from growvec import Corpus, Settings
from growvec.callbacks import ignore_progress
from growvec.corpus.loader import load_corpus
from growvec.vocabulary.vocabulary import Vocabulary


def _load_lines(source, tokenizer="words", workers=2, min_count=1):
    """Return the token lists that training would receive."""
    vocabulary = Vocabulary(min_count)
    settings = Settings(tokenizer=tokenizer, workers=workers)
    lines = [[]]
    with load_corpus(source, settings, ignore_progress) as tokenized:
        vocabulary.add_counts(tokenized.iter_vocabularies())
        encoded = tokenized.encode_rows(vocabulary.get_rows)
        for row in encoded.read_rows(0, encoded.length):
            if row < 0:
                lines.append([])
            else:
                lines[-1].append(vocabulary.words[row])
    assert lines.pop() == []
    return lines


@pytest.fixture(scope="session")
def read_lines():
    return _load_lines


@pytest.fixture(scope="module")
def read_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"

    def write_and_read_text(text, **options):
        path.write_bytes(text.encode())
        return _load_lines(Corpus(path, format="text"), **options)

    return write_and_read_text


@pytest.fixture
def read_content(tmp_path):
    def write_and_read_file(name, content, tokenizer="words", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return _load_lines(Corpus(tmp_path / name, **options), tokenizer)

    return write_and_read_file
