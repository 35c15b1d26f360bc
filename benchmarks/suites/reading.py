"""Tokenizing, counting and training on token lists, in a process with warm kernels and files."""

import string

import gensim
from gensim.models.word2vec import LineSentence

from benchmarks.context import MODES, WORKER_COUNT, read_token_lists
from benchmarks.measurement import time_call, warm_up_kernels
from benchmarks.trainers import get_gensim_options
from growvec import Settings, Word2Vec
from growvec.callbacks import ignore_progress
from growvec.corpus.loader import load_corpus
from growvec.vocabulary.vocabulary import Vocabulary

_LATIN_TO_CYRILLIC = {
    ord(letter): ord("\N{CYRILLIC SMALL LETTER A}") + index
    for index, letter in enumerate(string.ascii_lowercase)
}
_SENTENCE_LENGTH = 12


def compare_counting(context):
    """Compare with the faster of gensim's two vocabulary scans."""
    english = context.prepare_wikipedia()
    cyrillic = context.write_lines("cyrillic", _transliterate_lines(read_token_lists(english)))
    for name, path in (("english", english), ("cyrillic", cyrillic)):
        _count_tokens(path)  # Loads the kernels and fills the page cache.
        gensim_seconds = min(
            time_call(_scan_with_gensim, corpus_file=str(path)),
            time_call(_scan_with_gensim, corpus_iterable=LineSentence(path)),
        )
        seconds = time_call(_count_tokens, path)
        yield {
            "text": name,
            "megabytes_per_second": path.stat().st_size / seconds / 1e6,
            "speedup": gensim_seconds / seconds,
        }


def compare_token_list_training(context):
    lines = read_token_lists(context.prepare_shard(0))
    options = MODES["cbow-ns"] | {"workers": WORKER_COUNT}
    warm_up_kernels(**options)
    gensim_seconds = time_call(gensim.models.Word2Vec, lines, **get_gensim_options("cbow-ns"))
    seconds = time_call(Word2Vec, lines, **options)
    yield {"mode": "cbow-ns", "seconds": seconds, "speedup": gensim_seconds / seconds}


def _transliterate_lines(token_lists):
    """Map letters to Cyrillic, and group the tokens into capitalized, punctuated sentences."""
    lines = []
    for tokens in token_lists:
        starts = range(0, len(tokens), _SENTENCE_LENGTH)
        sentences = (" ".join(tokens[start : start + _SENTENCE_LENGTH]) for start in starts)
        line = ". ".join(text.translate(_LATIN_TO_CYRILLIC).capitalize() for text in sentences)
        lines.append(f"{line}.\n".encode())
    return lines


def _count_tokens(path):
    settings = Settings(tokenizer="words", workers=WORKER_COUNT)
    with load_corpus(path, settings, ignore_progress) as corpus:
        Vocabulary(settings.min_count).add_counts(corpus.iter_vocabularies())


def _scan_with_gensim(**source):
    gensim.models.Word2Vec().scan_vocab(**source)
