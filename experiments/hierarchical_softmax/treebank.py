"""Read a Universal Dependencies treebank."""

from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import smart_open


class Word(NamedTuple):
    form: str
    head: int
    """The head's position in the sentence, counted from 1, or 0 if this word is the root."""
    relation: str


def read_split(directory, split):
    """Read `*-{split}.conllu`, which may be compressed. Lowercase forms and drop subtypes."""
    paths = sorted(Path(directory).glob(f"*-{split}.conllu*"))
    if not paths:
        raise FileNotFoundError(f"{directory} has no *-{split}.conllu file")
    with smart_open.open(paths[0], encoding="utf-8") as lines:
        sentences = (_parse_sentence(block) for _, block in groupby(lines, str.isspace))
        return [sentence for sentence in sentences if sentence]


def _parse_sentence(lines):
    rows = (line.split("\t") for line in lines)
    # Comments, multi-word tokens (1-2) and empty nodes (1.1) are not part of the tree.
    return [
        Word(row[1].lower(), int(row[6]), row[7].partition(":")[0])
        for row in rows
        if row[0].isdecimal()
    ]


def is_projective(sentence):
    """Return whether no two arcs cross, including the root's arc."""
    arcs = [sorted((position, word.head)) for position, word in enumerate(sentence, 1)]
    return not any(a < c < b < d for a, b in arcs for c, d in arcs)
