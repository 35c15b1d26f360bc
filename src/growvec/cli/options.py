"""Options that several commands share, and the validation of path arguments."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter, validators

from growvec.corpus.source import Corpus, DecimalSeparator, Format, IdFormat
from growvec.errors import GrowvecError, ModelFileError, SettingsError
from growvec.storage.files import STDIN, Location, resolve_files
from growvec.storage.provenance import Provenance

if TYPE_CHECKING:
    from growvec.storage.write_policy import OutputKind

_URL_SCHEME = re.compile(r"[a-z][a-z0-9+]+:")

POSITIVE = validators.Number(gte=1)
VectorsPath = Annotated[Path, Parameter(help="A model, or a word2vec, GloVe or .vec file.")]
Encoding = Annotated[str, Parameter(help="The encoding of vectors files and test sets.")]
Flag = Annotated[bool, Parameter(negative=())]
JsonFlag = Annotated[bool, Parameter(name="--json", negative=(), help="Print the result as JSON.")]
Locations = Annotated[
    list[str],
    Parameter(help="Files, compressed or not, directories, patterns or URLs; - is standard input."),
]


@Parameter(name="*", group="Reading the corpus")
@dataclass(frozen=True, kw_only=True)
class CorpusOptions:
    column: str | None = None
    """The table column that contains text, token lists or, with --group-by, one ID per row."""
    encoding: str | None = None
    """The encoding of the corpus. UTF-8 by default."""
    format: Format | None = None
    """The file format. Inferred from each file's name by default."""
    group_by: str | None = None
    """Rows with the same value in this column, such as a visit or a user, form one sequence."""
    order_by: str | None = None
    """The column of timestamps or numbers that orders each sequence."""
    delimiter: str | None = None
    """The character between the cells of CSV, TSV or baskets. Detected by default."""
    header: bool | None = None
    """Whether a file whose columns are selected by number has a header row."""
    na_values: list[str] | None = None
    """A CSV cell that is a missing value, replacing NULL and the other defaults. Repeatable."""
    id_format: IdFormat | None = None
    """Whether the ID 7.0 in an event log is the integer 7, or is kept verbatim."""
    time_format: str | None = None
    """The strptime format of the --order-by column."""
    decimal: DecimalSeparator | None = None
    """The decimal separator of numbers in the --order-by column."""
    deduplicate: bool = True
    """Count and train a repeated line of prose once, if it has 8 or more tokens."""

    def create_corpus(self, locations: Iterable[str]) -> Corpus:
        sources = [*map(Location, locations)]
        return Corpus(sources[0] if len(sources) == 1 else sources, **get_specified_options(self))


@dataclass(frozen=True, kw_only=True)
class ReportCorpusOptions(CorpusOptions):
    """For the commands whose --encoding applies to vectors files and test sets."""

    encoding: Annotated[str | None, Parameter(name="--text-encoding")] = None
    """The encoding of the text. UTF-8 by default."""

    def create_optional_corpus(
        self, locations: list[str] | None, other_inputs: list[Path], fallback_encoding: str
    ) -> Corpus | None:
        """Apply `fallback_encoding` if `other_inputs` are all models, which have no encoding."""
        from growvec.storage.tensor_file import has_tensor_file_prefix

        if not locations:
            return None
        if self.encoding is None and all(map(has_tensor_file_prefix, other_inputs)):
            return replace(self, encoding=fallback_encoding).create_corpus(locations)
        return self.create_corpus(locations)


def get_specified_options(options: Any) -> dict[str, Any]:
    """Return the fields of the dataclass `options` that are not None."""
    return {name: value for name, value in asdict(options).items() if value is not None}


@Parameter(name="*", group="Training on a Ray cluster")
@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    ray: Annotated[list[str] | None, Parameter(consume_multiple=(0, 1))] = None
    """Use the cluster at this HOST:PORT, or auto; with no address, start a local one."""
    replicas: int | None = None
    """Model replicas, each with --workers threads. By default one per node, and at least two."""

    def get_update_arguments(self) -> dict[str, Any]:
        """Return keyword arguments for `Word2Vec.update`."""
        if self.ray and len(self.ray) > 1:
            raise SettingsError(f"--ray takes one address, got {len(self.ray)}")
        return {"ray": self.ray[0] if self.ray else self.ray is not None, "replicas": self.replicas}


def reject_urls(_type: object, value: object) -> None:
    """Validate any argument. `Path` has already converted scheme://host to scheme:/host.

    The error omits the URL, which may contain credentials. It is not a `ValueError`, because
    cyclopts would add the argument to the message.
    """
    for path in value if isinstance(value, list | tuple) else [value]:
        if isinstance(path, Path) and len(path.parts) > 1:
            scheme = path.parts[0]
            if _URL_SCHEME.fullmatch(scheme) and not Path(scheme).exists():
                raise GrowvecError(
                    f"an argument is a URL ({scheme}//...), but only a corpus can be one on the "
                    "command line: pass a local file"
                )


def iter_local_files(locations: Iterable[str]) -> Iterator[Path]:
    for file in chain.from_iterable(map(resolve_files, locations)):
        if isinstance(file.origin, Path):
            yield Path("/dev/stdin") if file.origin == STDIN else file.origin


def check_output(
    output: Path, kind: "OutputKind", inputs: Iterable[Path], force: bool, size: int = 1
) -> None:
    """Raise `ModelFileError` unless about `size` bytes can be written without losing an input."""
    from growvec.storage.atomic import check_writable
    from growvec.storage.write_policy import WriteRequest

    if str(output) == "-":
        raise ModelFileError("the output must be a file, not standard output (-)")
    check_writable(output, WriteRequest(kind, force=True), size)
    if output.exists():  # Otherwise skip the inputs, because listing a corpus may be slow.
        input_paths = [*inputs]
        provenance = Provenance.from_files(input_paths)
        check_writable(output, WriteRequest(kind, provenance, force, input_paths))
