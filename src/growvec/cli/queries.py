"""The commands that only read a model: similar, analogy, info and export."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from growvec.cli.options import POSITIVE, Encoding, Flag, JsonFlag, VectorsPath, check_output
from growvec.cli.output import escape_unprintable, print_result
from growvec.errors import SettingsError
from growvec.storage.provenance import Provenance

if TYPE_CHECKING:
    from growvec.storage.update_log import UpdateRecord


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class QueryOptions:
    topn: Annotated[int, Parameter(name=["--topn", "-n"], validator=POSITIVE)] = 10
    """The number of words to list."""
    min_count: int = 0
    """List only words with at least this count."""
    exclude: list[str] | None = None
    """Omit this word from the results. Repeatable."""
    encoding: Encoding = "utf8"
    as_json: JsonFlag = False


_DEFAULT_OPTIONS = QueryOptions()


def list_similar_words(
    model: VectorsPath,
    words: list[str],
    /,
    *,
    ignore_missing: Flag = False,
    options: QueryOptions = _DEFAULT_OPTIONS,
) -> None:
    """List the nearest neighbors of a word, or of the mean of several, with their cosines.

    Parameters
    ----------
    words
        One or more query words.
    ignore_missing
        Omit query words that are not in the vocabulary.
    """
    _print_neighbors(model, words, [], options, ignore_missing)


def solve_analogy(
    model: VectorsPath, a: str, b: str, c: str, /, *, options: QueryOptions = _DEFAULT_OPTIONS
) -> None:
    """List the words that best complete the analogy: A is to B as C is to what?"""
    _print_neighbors(model, [b, c], [a], options, ignore_missing=False)


def _print_neighbors(
    path: Path,
    positive: list[str],
    negative: list[str],
    options: QueryOptions,
    ignore_missing: bool,
) -> None:
    from growvec.vectors.keyed_vectors import KeyedVectors

    wv = KeyedVectors.load_any(path, options.encoding)
    neighbors = wv.most_similar(
        positive,
        negative,
        options.topn,
        ignore_missing=ignore_missing,
        min_count=options.min_count,
        exclude=options.exclude or (),
    )
    result = [
        {"word": word, "similarity": cosine, "count": wv.get_count(word) if wv.has_counts else None}
        for word, cosine in neighbors
    ]
    lines = (f"{escape_unprintable(word)}\t{cosine:.4f}" for word, cosine in neighbors)
    print_result(result, lines, options.as_json)


def describe_model(
    model: Annotated[Path, Parameter(help="The model file.")], /, *, as_json: JsonFlag = False
) -> None:
    """Verify a model's checksum, and show its size, settings and updates."""
    from growvec.storage.model_file import read_model
    from growvec.storage.tensor_file import read_header
    from growvec.storage.update_log import UpdateLog

    model_file = read_model(model)
    header = read_header(model)
    properties = {
        "mode": model_file.settings.mode,
        "words": model_file.word_count,
        "word_occurrences": int(model_file.counts.sum()),
        "replay_pairs": model_file.replay_pair_count,
        "format_version": header and header.description["format_version"],
        **asdict(model_file.settings),
    }
    records = UpdateLog(model_file.arrays).records
    lines = [f"{name:<18}{value}" for name, value in properties.items() if value is not None]
    lines += ["", f"{'updates':<20}{'tokens':>18}{'new words':>12}", *map(_format_record, records)]
    updates = [asdict(record) | {"time": record.when} for record in records]
    print_result(properties | {"updates": updates}, lines, as_json)


def _format_record(record: "UpdateRecord") -> str:
    line = f"{record.when}{record.tokens:>18,}{record.new_words:>12,}"
    if record.updates > 1:
        line += f"  the sum of the first {record.updates:,}"
    if record.trained < record.planned:
        line += f"  interrupted at {100 * record.trained // record.planned}% of its training"
    return line


def export_vectors(
    model: VectorsPath,
    file: Path,
    /,
    *,
    format: Literal["word2vec", "word2vec-binary", "glove", "parquet", "npy", "model"]
    | None = None,
    since: Path | None = None,
    force: Flag = False,
    encoding: Encoding = "utf8",
    as_json: JsonFlag = False,
) -> None:
    """Write a model's vectors for other programs.

    Parameters
    ----------
    file
        The file to write. A name that ends in .gz, .bz2, .xz or .zst is compressed.
    format
        By default, the suffixes .bin, .parquet and .npy select it, other table suffixes such as
        .csv are rejected, and any other name selects word2vec text, which gensim and spaCy read.
        "model" is a trainable model without replay pairs, hashes or update history.
    since
        An older model or vectors file. Write only the words that were added or changed since,
        and list those that were removed.
    force
        Replace a file that is not an earlier export of the same kind.
    """
    from growvec.vectors.exporters import resolve_format
    from growvec.vectors.keyed_vectors import KeyedVectors
    from growvec.vectors.output_kinds import (
        CHANGES_KIND,
        create_export_kind,
        create_words_kind,
        get_words_path,
    )

    if format == "model":
        if since:
            raise SettingsError("--since does not apply to --format model")
        print_result({"words": _export_model(model, file, force)}, [], as_json)
        return
    format = resolve_format(file, format)
    inputs = [model, since] if since else [model]
    kind = CHANGES_KIND if since else create_export_kind(format, is_empty=False)
    check_output(file, kind, inputs, force)
    if format == "npy":
        check_output(get_words_path(file), create_words_kind(file), inputs, force)
    wv = KeyedVectors.load_any(model, encoding)
    if not since:
        wv.export(file, format, force=force)
        print_result({"words": len(wv)}, [], as_json)
        return
    older_wv = KeyedVectors.load_any(since, encoding)
    changes = wv.export_changes(file, older_wv, format, force=force)
    added_count, moved_count, removed_count = map(len, changes)
    summary = f"{file}: {added_count:,} added, {moved_count:,} moved, {removed_count:,} removed"
    lines = [summary, *(f"removed\t{escape_unprintable(word)}" for word in changes.removed)]
    print_result({"words": added_count + moved_count, **changes._asdict()}, lines, as_json)


def _export_model(model_path: Path, output_path: Path, force: bool) -> int:
    """Return the number of words."""
    from growvec.storage.model_file import create_model_kind, read_model, write_export

    check_output(output_path, create_model_kind(word_count=1, is_export=True), [model_path], force)
    model = read_model(model_path)
    write_export(output_path, model, Provenance.from_files([model_path]), force)
    return model.word_count
