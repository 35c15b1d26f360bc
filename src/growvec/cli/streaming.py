"""`growvec update MODEL -` on a pipe: train as lines arrive, and save periodically."""

import io
import os
import queue
import signal
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from growvec.cli.output import print_diagnostic
from growvec.corpus.source import Corpus
from growvec.corpus.tables.dialect import SAMPLE_BYTES, detect_table_format
from growvec.errors import CorpusError, TokenizerMismatchError
from growvec.storage.locks import POLL_SECONDS, lock_file

if TYPE_CHECKING:
    from growvec.model import Word2Vec
    from growvec.training.report import Report

BATCH_BYTES = 1 << 25
"""Large batches train better, but a stop signal waits for the current batch."""
_CHUNK_BYTES = 1 << 16
_MAX_BATCH_SECONDS = 10.0
_IDLE_TIMEOUT_SECONDS = 1.0
"""A batch ends when no input has arrived for this long."""
_QUEUE_TIMEOUT_SECONDS = 0.1
_FORMAT_DETECTION_LINES = 3
_MAX_INVALID_LINES = 100
"""More invalid lines than this in one batch indicate the wrong input, not isolated errors."""

TrainBatch = Callable[[Corpus, bool], "Report"]
"""Takes a batch, and whether it is the entire input. Other batches may legitimately repeat."""


class PipeReader:
    """Splits an unbounded pipe into batches of complete lines.

    A thread does the reading, because there is no other portable way to wait for a pipe.
    """

    def __init__(self, descriptor: int, max_batch_seconds: float) -> None:
        self.has_ended = False
        """Whether the latest batch was the last."""
        self._is_stopped = False
        self._max_batch_seconds = max_batch_seconds
        self._chunks: queue.Queue[bytes | OSError] = queue.Queue(BATCH_BYTES // _CHUNK_BYTES // 8)
        threading.Thread(target=self._read_chunks, args=(descriptor,), daemon=True).start()

    def _read_chunks(self, descriptor: int) -> None:
        try:
            while not self._is_stopped:
                chunk = os.read(descriptor, _CHUNK_BYTES)
                self._chunks.put(chunk)
                if not chunk:
                    return
        except OSError as error:
            self._chunks.put(error)

    @property
    def is_at_eof(self) -> bool:
        return self.has_ended and not self._is_stopped

    def stop_reading(self) -> None:
        """The complete lines that have already arrived are still yielded."""
        self._is_stopped = True

    def __iter__(self) -> Iterator[bytes]:
        """Yield each batch, and empty bytes after each poll at which no batch is due.

        A read error is raised after the complete lines that preceded it.
        """
        buffer = bytearray()
        batch_start_time = last_read_time = 0.0
        read_error = None
        while not self.has_ended:
            try:
                chunk = self._chunks.get(timeout=_QUEUE_TIMEOUT_SECONDS)
            except queue.Empty:
                chunk = None
            if isinstance(chunk, OSError):  # A closed terminal reports EIO.
                read_error = None if self._is_stopped else chunk
                chunk = None
                self.stop_reading()
            now = time.monotonic()
            if chunk:
                if not buffer:
                    batch_start_time = now
                last_read_time = now
                buffer += chunk
            self.has_ended = chunk == b"" or (self._is_stopped and chunk is None)
            is_idle = now - last_read_time >= _IDLE_TIMEOUT_SECONDS
            is_due = is_idle or now - batch_start_time >= self._max_batch_seconds
            batch_size = 0
            if self.is_at_eof:
                batch_size = len(buffer)
            elif self.has_ended or is_due or len(buffer) >= BATCH_BYTES:
                batch_size = _find_batch_end(buffer)
            if batch_size:
                batch_start_time = now
            batch = bytes(buffer[:batch_size])
            del buffer[:batch_size]
            yield batch
        if read_error:
            raise CorpusError(f"cannot read standard input: {read_error.strerror}")


def _find_batch_end(buffer: bytearray) -> int:
    """Return the end of the last line, or of the last token if one line fills the buffer."""
    line_end = 1 + max(map(buffer.rfind, b"\n\r"))
    if line_end or len(buffer) < BATCH_BYTES:
        return line_end
    return 1 + max(map(buffer.rfind, b" \t")) or len(buffer)


class SharedModelFile:
    """A model whose file is locked only while it has unsaved changes.

    Other writers can save in between, and the model is then reloaded.
    """

    def __init__(
        self, model: "Word2Vec", path: Path, lock: ExitStack, load: Callable[[Path], "Word2Vec"]
    ) -> None:
        """`lock` holds the lock on `path`, which this releases."""
        self.model = model
        self._path = path
        self._lock = lock
        self._load_model = load
        self._is_locked = True
        self.release_lock()

    def acquire_lock(self) -> None:
        from growvec.storage.model_file import read_model_checksum

        if not self._is_locked:
            self._lock.enter_context(lock_file(self._path))
            self._is_locked = True
            if read_model_checksum(self._path) not in (None, self._released_checksum):
                self.model = self._load_model(self._path)

    def release_lock(self) -> None:
        from growvec.storage.model_file import read_model_checksum

        if self._is_locked:
            self._released_checksum = read_model_checksum(self._path)
            self._is_locked = False
            self._lock.close()
            time.sleep(3 * POLL_SECONDS)  # Otherwise a busy stream would starve a waiting writer.


def is_streaming_input(corpus: Corpus) -> bool:
    """Whether the corpus is lines from a pipe or a terminal, which may never end."""
    return (
        corpus.source == "-"
        and corpus.is_line_by_line
        and sys.stdin is not None
        and not stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode)
    )


def train_from_stream(
    corpus: Corpus,
    train_batch: TrainBatch,
    save_model: Callable[["Report"], None],
    shared_file: SharedModelFile,
    save_interval: float,
) -> None:
    """Train on standard input. Save within `save_interval` seconds of a batch, and on any exit."""
    reader = PipeReader(sys.stdin.fileno(), min(save_interval, _MAX_BATCH_SECONDS))
    trainer = _BatchTrainer(corpus, train_batch)
    last_save_time = time.monotonic()
    is_first_batch = True
    output_error = None
    with _handle_stop_signals(reader):
        try:
            for batch in reader:
                if is_first_batch and reader.is_at_eof:  # It succeeds or fails atomically.
                    shared_file.acquire_lock()
                    trainer.train_text(batch, is_entire_input=True)
                elif batch:
                    shared_file.acquire_lock()
                    trainer.train_lines(batch.splitlines(keepends=True))
                    is_first_batch = False
                if trainer.unsaved_report and time.monotonic() - last_save_time >= save_interval:
                    try:
                        save_model(trainer.pop_report())
                    except OSError as error:  # The model is saved, but the output is closed.
                        output_error = error
                        reader.stop_reading()
                    last_save_time = time.monotonic()
                if not (trainer.unsaved_report or reader.has_ended):
                    shared_file.release_lock()
        finally:
            if trainer.unsaved_report:
                save_model(trainer.pop_report())
    if output_error:
        raise output_error


@contextmanager
def _handle_stop_signals(reader: PipeReader) -> Iterator[None]:
    """The first signal stops `reader`. A second SIGINT or SIGTERM also interrupts the training."""
    interrupts = [signal.SIGINT, signal.SIGTERM]
    hangups = []
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Not nohup.
        hangups.append(signal.SIGHUP)
    terminal_descriptors = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]

    def handle_signal(*_: object) -> None:
        reader.stop_reading()
        for number in interrupts:
            signal.signal(number, signal.default_int_handler)
        for number in hangups:  # Both the shell and the kernel send one when a terminal closes.
            signal.signal(number, signal.SIG_IGN)
        for descriptor in terminal_descriptors:
            if not os.isatty(descriptor):  # The terminal has closed, and every write would fail.
                with open(os.devnull, "wb") as null_device:  # noqa: PTH123
                    os.dup2(null_device.fileno(), descriptor)
        with suppress(OSError):  # `print` is not reentrant.
            os.write(
                2, b"growvec: training on the buffered lines, then saving; Ctrl-C interrupts\n"
            )

    previous_handlers = {number: signal.getsignal(number) for number in interrupts + hangups}
    for number in previous_handlers:
        signal.signal(number, handle_signal)
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


class _BatchTrainer:
    """Skips invalid lines, because a stream cannot be corrected and read again."""

    def __init__(self, corpus: Corpus, train_batch: TrainBatch) -> None:
        self._corpus = corpus
        self._train_batch = train_batch
        self.unsaved_report: Report | None = None
        self._line_count = self._invalid_line_count = 0
        self._first_lines: list[bytes] = []
        """Kept until they determine the format, because one line is never detected as a table."""

    def pop_report(self) -> "Report":
        report = self.unsaved_report
        assert report
        self.unsaved_report = None
        return report

    def train_text(self, text: bytes, is_entire_input: bool = False) -> None:
        stream = io.BytesIO(text)
        stream.name = "standard input"
        report = self._train_batch(replace(self._corpus, source=stream), is_entire_input)
        self.unsaved_report = (
            self.unsaved_report.merge_with(report) if self.unsaved_report else report
        )

    def train_lines(self, lines: list[bytes]) -> None:
        if not self._corpus.format:
            self._first_lines += [line for line in lines if line.strip()]
            format = detect_table_format(b"".join(self._first_lines)[:SAMPLE_BYTES])
            if format not in (None, "jsonl"):
                return self.train_text(b"".join(self._first_lines))
            if format or len(self._first_lines) >= _FORMAT_DETECTION_LINES:
                self._corpus = replace(self._corpus, format=format or "text")
                self._first_lines = []
        self._invalid_line_count = 0
        self._train_valid_lines(lines)

    def _train_valid_lines(self, lines: list[bytes]) -> None:
        """Bisect `lines` after an error, until each invalid line is isolated."""
        try:
            self.train_text(b"".join(lines))
        except TokenizerMismatchError:
            raise  # Smaller batches would pass the check, and their tokens would become words.
        except CorpusError as error:
            if len(lines) > 1:
                self._train_valid_lines(lines[: len(lines) // 2])
                self._train_valid_lines(lines[len(lines) // 2 :])
                return
            self._invalid_line_count += 1
            line = f"line {self._line_count + 1:,}"
            if self._invalid_line_count > _MAX_INVALID_LINES:
                raise CorpusError(
                    f"stopped at {line}, after {_MAX_INVALID_LINES} invalid lines: {error}"
                ) from None
            with suppress(OSError):  # A closed standard error must not discard the other lines.
                print_diagnostic(f"skipped {line} of the input stream; parsed alone: {error}")
        self._line_count += len(lines)
