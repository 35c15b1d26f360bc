"""Print results to standard output, and diagnostics and progress to standard error."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.cells import cell_len

from growvec.callbacks import Progress, ProgressCallback, ignore_progress


def print_diagnostic(message: str) -> None:
    print(f"growvec: {message}", file=sys.stderr)


def print_result(result: object, lines: Iterable[str], as_json: bool) -> None:
    for line in [json.dumps(result)] if as_json else lines:
        print(line)
    sys.stdout.flush()  # A streaming update prints a result after every save.


def escape_unprintable(word: object) -> str:
    """Prevent a token from a corpus from sending control sequences to a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(word))


def format_table(rows: Sequence[Sequence[object]], alignments: str) -> Iterator[str]:
    """Yield unwrapped plain-text lines. A row with one cell spans all columns.

    `alignments` has "<" or ">" for each column.
    """
    cells = [[escape_unprintable(cell) for cell in row] for row in rows]
    full_rows = (row for row in cells if len(row) > 1)
    widths = [max(map(cell_len, column)) for column in zip(*full_rows, strict=True)]
    for row in cells:
        padded_cells = map(_pad_cell, row, widths, alignments)
        yield row[0] if len(row) == 1 else "  ".join(padded_cells).rstrip()


def _pad_cell(cell: str, width: int, alignment: str) -> str:
    padding = " " * (width - cell_len(cell))
    return cell + padding if alignment == "<" else padding + cell


@contextmanager
def show_progress_bar() -> Iterator[ProgressCallback]:
    if not sys.stderr.isatty():
        yield ignore_progress
        return
    import rich.progress
    from rich.console import Console

    bar = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}"),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TextColumn("{task.fields[rate]}"),
        rich.progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=2,  # Rendering holds the GIL, which the training threads wait for.
    )
    with bar:
        task = bar.add_task("starting", total=None, rate="")
        stage = None

        def update_bar(progress: Progress) -> None:
            nonlocal stage
            completed = progress.tokens
            if progress.stage != stage:
                stage = progress.stage
                bar.reset(
                    task, description=stage, total=progress.total, completed=completed, rate=""
                )
            speed = bar.tasks[0].speed
            rate = f"{speed / 1e6:.1f}M tokens/s" if speed else ""
            bar.update(task, completed=completed, rate=rate)

        yield update_bar
