"""Convert Python cells, each a text or a token list, to chunks."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from numbers import Real
from typing import Any

from growvec.corpus import text_blocks
from growvec.corpus.segments import Chunk
from growvec.corpus.tables.columns import create_ungrouped_events_error
from growvec.corpus.text_blocks import TextBlock
from growvec.corpus.token_lists import read_token_lists
from growvec.errors import CorpusError


def convert_cells(cells: Iterable[Any], name: str) -> Iterator[Chunk]:
    for is_text, group in groupby(_clean_cells(cells, name), lambda cell: isinstance(cell, str)):
        if is_text:
            yield from _build_text_blocks(group, name)
        else:
            yield from read_token_lists(group)


def parse_list_cells(cells: list[Any], name: str) -> Iterable[Any]:
    """Parse the cells if all are list literals, as for an Arrow column, or return them as is."""
    texts = (cell.strip() for cell in cells if isinstance(cell, str))
    if not next(filter(None, texts), "").startswith("["):
        return cells
    from growvec.corpus.tables.arrow import parse_list_literals

    values = [cell for cell in cells if not _is_missing(cell)]
    if not all(isinstance(cell, str) for cell in values):
        return cells
    return parse_list_literals([cell.encode(errors="replace") for cell in values], name) or cells


def _is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and cell != cell)


def _clean_cells(cells: Iterable[Any], name: str) -> Iterator[Any]:
    """Skip missing cells, and restore the texts that a spreadsheet converted to numbers."""
    has_numbers = has_other_values = False
    for cell in cells:
        if isinstance(cell, dict):
            raise CorpusError(f"{name} has {cell!r:.60}, but text or a list of tokens is expected")
        if isinstance(cell, str | list) or not (cell is None or isinstance(cell, Real)):
            has_other_values = True
            yield cell
        elif cell is not None and cell == cell:
            has_numbers = True
            yield str(cell)
    if has_numbers and not has_other_values:
        raise create_ungrouped_events_error(name)


def _build_text_blocks(texts: Iterable[str], name: str) -> Iterator[TextBlock]:
    lines = []
    size = 0
    for text in texts:
        lines.append(text.encode(errors="replace"))  # Truncation often splits a surrogate pair.
        if (size := size + len(text) + 1) >= text_blocks.BLOCK_BYTES:
            yield TextBlock(name, b"\n".join([*lines, b""]))
            lines = []
            size = 0
    yield TextBlock(name, b"\n".join([*lines, b""]))
