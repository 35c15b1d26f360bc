"""The options and input files of a benchmark run."""

from dataclasses import dataclass, field
from pathlib import Path

WORKER_COUNT = 2
MODES = {
    "sg-ns": {"sg": True, "hs": False},
    "sg-hs": {"sg": True, "hs": True},
    "cbow-ns": {"sg": False, "hs": False},
    "cbow-hs": {"sg": False, "hs": True},
}
DATA_LAYOUT = """\
The data directory contains lowercase, space-separated UTF-8 text, which may be compressed:

  corpus/wiki-00.txt ... wiki-07.txt   English Wikipedia, in 8 shards of 8.1M tokens
  stream/domains/biomed.txt            biomedical articles
  stream/domains/python-peps.txt       Python Enhancement Proposals
  stream/un-debates/YEAR.txt           UN General Debate speeches, one file per year
  eval/similarity/EN-WS-353-ALL.txt    word similarity datasets
  eval/similarity/EN-MEN-TR-3k.txt
  eval/analogy/questions-words.txt     word analogy dataset
"""
EVALUATION_FILES = {
    "ws353": "eval/similarity/EN-WS-353-ALL.txt",
    "men": "eval/similarity/EN-MEN-TR-3k.txt",
    "analogy": "eval/analogy/questions-words.txt",
}
_SHARD_COUNT = 8
_HELD_OUT_BLOCK_LINES = 200
"""Consecutive lines are held out together, so that few share a document with training lines."""


@dataclass(frozen=True)
class Context:
    """The argument of every suite. Its methods return uncompressed files, reduced by `scale`."""

    data_directory: Path
    cache_directory: Path
    """Prepared input files, shared by all suites of a run."""
    work_directory: Path
    """Temporary files of one suite."""
    scale: float = 1.0
    modes: tuple[str, ...] = tuple(MODES)
    peer_programs: dict[str, str] = field(default_factory=dict)
    """Executable paths by trainer name."""

    def scale_count(self, count: int, minimum: int = 1) -> int:
        return max(round(count * self.scale), minimum)

    def select_modes(self, *supported_modes: str) -> list[str]:
        return [mode for mode in self.modes if mode in supported_modes]

    def get_evaluation_path(self, name: str) -> Path:
        return self.data_directory / EVALUATION_FILES[name]

    def prepare_shard(self, index: int) -> Path:
        return self._prepare_text(self._find_files(f"corpus/wiki-{index:02}.txt*")[0])

    def prepare_shards(self, start: int = 0, stop: int = _SHARD_COUNT) -> list[Path]:
        return [self.prepare_shard(index) for index in range(start, stop)]

    def prepare_wikipedia(self, start: int = 0, stop: int = 2) -> Path:
        """Concatenate shards `start` to `stop` - 1. The default is the 16M-token corpus."""
        path = self.cache_directory / f"wiki-{start}-{stop}.txt"
        if not path.exists():
            path.write_bytes(b"".join(map(Path.read_bytes, self.prepare_shards(start, stop))))
        return path

    def prepare_held_out_wikipedia(self) -> Path:
        return self.prepare_shard(_SHARD_COUNT - 1)

    def prepare_domain(self, name: str) -> Path:
        return self._prepare_text(self._find_files(f"stream/domains/{name}.txt*")[0])

    def prepare_speeches(self) -> list[Path]:
        return [self._prepare_text(path) for path in self._find_files("stream/un-debates/*.txt*")]

    def split_held_out(self, lines: list[bytes]) -> tuple[list[bytes], list[bytes]]:
        """Return the training lines and the held-out lines, which are every 20th block."""
        block_lines = self.scale_count(_HELD_OUT_BLOCK_LINES)
        training_lines = []
        held_out_lines = []
        for index, line in enumerate(lines):
            is_held_out = index // block_lines % 20 == 10
            (held_out_lines if is_held_out else training_lines).append(line)
        return training_lines, held_out_lines

    def write_lines(self, name: str, lines: list[bytes]) -> Path:
        path = self.work_directory / name
        path.write_bytes(b"".join(lines))
        return path

    def write_parts(self, lines: list[bytes], part_count: int) -> list[Path]:
        """Write `lines` in order to `part_count` files with equal line counts."""
        bounds = [len(lines) * index // part_count for index in range(part_count + 1)]
        return [
            self.write_lines(f"part-{index}", lines[bounds[index] : bounds[index + 1]])
            for index in range(part_count)
        ]

    def _find_files(self, pattern: str) -> list[Path]:
        paths = sorted(self.data_directory.glob(pattern))
        if not paths:
            raise FileNotFoundError(f"no file in --data={self.data_directory} matches {pattern}")
        return paths

    def _prepare_text(self, source: Path) -> Path:
        import smart_open  # Imported here to keep it out of the runner's resident memory.

        path = self.cache_directory / f"{source.name.partition('.')[0]}.txt"
        if not path.exists():
            with smart_open.open(source, "rb") as file:
                lines = file.read().splitlines(keepends=True)
            path.write_bytes(b"".join(lines[: self.scale_count(len(lines))]))
        return path


def read_lines(path: Path) -> list[bytes]:
    return path.read_bytes().splitlines(keepends=True)


def read_token_lists(path: Path) -> list[list[str]]:
    with path.open(encoding="utf8") as file:
        return [line.split() for line in file]


def select_first_lines(lines: list[bytes], token_count: int) -> list[bytes]:
    """Return the shortest prefix of `lines` that has `token_count` tokens, or all of them."""
    for index, line in enumerate(lines):
        token_count -= len(line.split())
        if token_count <= 0:
            return lines[: index + 1]
    return lines
