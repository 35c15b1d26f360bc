import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial

import pytest

from growvec import KeyedVectors, Word2Vec
from growvec.cli import streaming
from growvec.errors import CorpusError


@pytest.fixture
def model_path(tmp_path, make_topic_corpus, write_corpus_file):
    Word2Vec(write_corpus_file(make_topic_corpus()), vector_size=16, sample=0).save(
        tmp_path / "m.gv"
    )
    return tmp_path / "m.gv"


def start_streaming_update(model_path, *flags, hangup_handler=signal.SIG_DFL, **streams):
    command = [sys.executable, "-m", "growvec", "update", model_path, "-", "--json", *flags]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    set_handler = partial(signal.signal, signal.SIGHUP, hangup_handler)
    return subprocess.Popen(command, bufsize=0, preexec_fn=set_handler, **pipes | streams)


def test_stream_trains_and_saves_while_pipe_is_open(model_path):
    with start_streaming_update(model_path, "--checkpoint", "0.2") as process:
        for word in ("first", "second"):
            process.stdin.write(f"a1 {word} a2\n".encode() * 5)
            assert json.loads(process.stdout.readline())["new_words"] == 1
            assert KeyedVectors.load(model_path).most_similar(word)[0][0].startswith(("a", "first"))
    assert process.returncode == 0


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_stream_saves_complete_lines_on_signal_and_skips_invalid_lines(model_path, stop_signal):
    with start_streaming_update(model_path, "--checkpoint", "1000") as process:
        process.stdin.write(b"a1 early\n" * 3 + b"caf\xe9\n" + b"a1 early\n" * 2)
        assert b"skipped line 4" in next(line for line in process.stderr if b"compil" not in line)
        assert "early" not in KeyedVectors.load(model_path)
        process.stdin.write(b"a1 late\n" * 5 + b"cut cut cut cut cut cut")
        process.send_signal(stop_signal)
        assert process.wait() == 0
    assert set(KeyedVectors.load(model_path)) >= {"early", "late"}
    assert "cut" not in KeyedVectors.load(model_path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [(b"a1 new\n" * 9 + b"caf\xe9\n", b"--encoding"), (b"id,name\n1,a\n2,b\n3,c\n", b"a table")],
)
def test_short_pipe_fails_atomically(model_path, text, cause):
    before = model_path.read_bytes()
    with start_streaming_update(model_path) as process:
        assert cause in process.communicate(text)[1]
    assert (process.returncode, model_path.read_bytes()) == (1, before)


def test_stream_ignores_sighup_under_nohup(model_path):
    with start_streaming_update(
        model_path, "--checkpoint", "0", hangup_handler=signal.SIG_IGN
    ) as process:
        for word in ("first", "second"):
            process.stdin.write(f"a1 {word} a2\n".encode() * 5)
            assert json.loads(process.stdout.readline())["new_words"] == 1
            process.send_signal(signal.SIGHUP)
        assert b"buffered lines" not in process.communicate()[1]


def test_stream_saves_after_terminal_closes(model_path):
    controller, terminal = pty.openpty()
    with start_streaming_update(
        model_path, "--checkpoint", "1000", stdout=terminal, stderr=terminal
    ) as process:
        os.close(terminal)
        process.stdin.write(b"a1 early\n" * 5 + b"caf\xe9\n")
        with os.fdopen(controller, "rb") as output:
            assert any(b"skipped line 6" in line for line in output)
        process.stdin.write(b"caf\xe9\n" + b"a1 late\n" * 5)
        while process.poll() is None:  # A closing terminal causes more than one SIGHUP.
            process.send_signal(signal.SIGHUP)
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.02)
    assert set(KeyedVectors.load(model_path)) >= {"early", "late"}


def test_pipe_reader_yields_complete_lines_before_read_error():
    controller, terminal = pty.openpty()
    os.write(terminal, b"a b\nincomplete")
    os.close(terminal)
    batches = []
    with pytest.raises(CorpusError, match="cannot read standard input"):
        batches.extend(streaming.PipeReader(controller, 1000))
    os.close(controller)
    assert b"".join(batches).split() == [b"a", b"b"]


def test_pipe_reader_batches_are_bounded_and_lossless(monkeypatch):
    monkeypatch.setattr(streaming, "BATCH_BYTES", 100)
    monkeypatch.setattr(streaming, "_CHUNK_BYTES", 7)
    text = b"some words\n" * 50 + b"one long line " * 50
    reader, writer = os.pipe()
    os.write(writer, text)
    os.close(writer)
    batches = [*filter(None, streaming.PipeReader(reader, 1000))]
    os.close(reader)
    assert b"".join(batches) == text
    assert all(len(batch) < 107 and batch[-1:].isspace() for batch in batches)


def test_stream_rejects_table_across_batches(model_path):
    with start_streaming_update(model_path, "--checkpoint", "0") as process:
        process.stdin.write(b"uid,email,body\n")
        process.stdout.readline()
        process.stdin.write(b"17,zork@shop.example,the zork\n" * 6)
        assert b"a table" in process.communicate()[1]
    assert "zork" not in KeyedVectors.load(model_path)


def test_stopped_pipe_reader_is_not_at_eof():
    source, sink = os.pipe()
    reader = streaming.PipeReader(source, 10)
    os.write(sink, b"a b\n")
    batches = iter(reader)
    next(batches)
    reader.stop_reading()
    assert b"".join(batches) == b"a b\n"
    assert reader.has_ended and not reader.is_at_eof
    os.close(sink)


def test_stream_stops_on_tokenizer_mismatch(tmp_path, make_topic_corpus):
    path = tmp_path / "m.gv"
    Word2Vec(make_topic_corpus(), vector_size=16, sample=0).save(path)
    raw_text = "".join(
        f"{' '.join(line).upper()}\n" for line in make_topic_corpus(count=40, seed=1)
    )
    with start_streaming_update(path, "--checkpoint", "1000") as process:
        process.stdin.write(b"a1 early\n" * 5 + b"caf\xe9\n")
        assert any(b"skipped line 6" in line for line in process.stderr)
        assert b"tokenizer mismatch" in process.communicate(raw_text.encode())[1]
    assert process.returncode == 1
    assert list(KeyedVectors.load(path))[80:] == ["early"]
