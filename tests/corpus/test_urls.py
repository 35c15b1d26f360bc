import gzip
import io
import logging
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

from growvec import Corpus, GrowvecError, KeyedVectors, Word2Vec
from growvec.storage import files
from growvec.storage.urls import redact_url
from growvec.vectors.datasets import read_pairs
from growvec.vectors.importers import read_counts

SECRET = "s3cr3t"


def create_parquet():
    """Larger than the client's buffer, so that reading the footer needs a range request."""
    table = pa.table({"text": ["one two"], "padding": [bytes(1 << 19)]})
    parquet.write_table(table, buffer := io.BytesIO(), compression="none")
    return buffer.getvalue()


RESPONSES = {
    "/empty": b"",
    "/invalid": b"\xff\xfe not\nvalid\n",
    "/invalid.gz": b"not gzip",
    "/text.gz": gzip.compress(b"one two\n"),
    "/duplicates.vec": b"a 1 2\na 3 4\n",
    "/table.parquet": create_parquet(),
}


class FixedResponseHandler(BaseHTTPRequestHandler):
    """Ignores range requests, as `python -m http.server` does."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.requests.append((self.path, self.headers["Authorization"]))
        if path == "/disconnect":
            return
        if path == "/stalled-headers":
            self.server.is_stopping.wait(10)
            return
        if path == "/redirect":
            self.send_response(302)
            self.send_header("Location", f"/missing?other={SECRET}2")
        elif path == "/stalled-body" or path in RESPONSES:
            self.send_response(200)
        else:
            self.send_response(404)
        body = RESPONSES.get(path, b"")
        self.send_header("Content-Length", str(len(body) + (1 if path == "/stalled-body" else 0)))
        self.end_headers()
        self.wfile.write(body)
        if path == "/stalled-body":
            self.server.is_stopping.wait(10)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), FixedResponseHandler) as server:
        server.is_stopping = threading.Event()
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.is_stopping.set()
        server.shutdown()


@pytest.fixture
def create_url(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    host = f"127.0.0.1:{server.server_port}"
    return lambda path: f"http://user:{SECRET}@{host}/{path}?signature={SECRET}"


@pytest.fixture(params=["corpus", "vectors", "counts", "dataset"])
def read_input(request, read_lines):
    return {
        "corpus": read_lines,
        "vectors": KeyedVectors.load_word2vec_format,
        "counts": lambda location: read_counts(location, ["a"], "utf8"),
        "dataset": read_pairs,
    }[request.param]


def format_exception_chain(error):
    """Include the contexts that `raise ... from None` hides from tracebacks."""
    if error is None:
        return ""
    chained = [*map(format_exception_chain, (error.__cause__, error.__context__))]
    return "".join([*traceback.format_exception_only(error), *chained])


@pytest.mark.parametrize("path", ["missing", "redirect", "disconnect", "invalid", "invalid.gz"])
def test_failed_read_hides_credentials(read_input, create_url, caplog, path):
    caplog.set_level(logging.DEBUG, "urllib3")
    caplog.set_level(logging.DEBUG, "smart_open")
    with pytest.raises(GrowvecError, match=rf"http://127.0.0.1:\d+/{path}") as failure:
        read_input(create_url(path))
    assert "127.0.0.1" in caplog.text
    assert SECRET not in format_exception_chain(failure.value) + caplog.text


def test_url_converted_to_path_hides_credentials(read_input, create_url):
    with pytest.raises(GrowvecError, match="cannot read") as failure:
        read_input(Path(create_url("missing")))
    assert SECRET not in format_exception_chain(failure.value)


@pytest.mark.parametrize("load", [Word2Vec.load, KeyedVectors.load, KeyedVectors.load_any])
def test_model_url_hides_credentials(create_url, load):
    with pytest.raises(GrowvecError, match="cannot read") as failure:
        load(create_url("missing") + "0" * 5000)
    assert SECRET not in format_exception_chain(failure.value)


def test_url_among_token_lists_hides_credentials(read_lines, create_url):
    with pytest.raises(GrowvecError, match="bare string") as failure:
        read_lines([["a"], create_url("missing")])
    assert SECRET not in format_exception_chain(failure.value)


def test_vectors_messages_hide_credentials(create_url, caplog):
    KeyedVectors.load_word2vec_format(create_url("duplicates.vec"))
    with pytest.raises(GrowvecError, match="/empty") as failure:
        KeyedVectors.load_word2vec_format(create_url("empty"))
    assert "/duplicates.vec" in caplog.text
    assert SECRET not in format_exception_chain(failure.value) + caplog.text


def test_successful_read_sends_credentials_and_restores_loggers(read_lines, create_url, server):
    assert read_lines(create_url("text.gz")) == [["one", "two"]]
    assert server.requests[-1] == (f"/text.gz?signature={SECRET}", "Basic dXNlcjpzM2NyM3Q=")
    assert not logging.getLogger("urllib3.connectionpool").filters


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("https://u:p@host:8080/a@b.txt?sig=x@y", "https://host:8080/a@b.txt"),
        ("https://host:8080/a@b.txt", "https://host:8080/a@b.txt"),
        ("https://token@host/a", "https://host/a"),
        ("https://me@mail.org:p@ss@host/a", "https://host/a"),
        ("HTTPS://u:p?w@host/a", "HTTPS://host/a"),
        ("s3://key:ab/cd@bucket/a.gz", "s3://bucket/a.gz"),
        ("C:/logs/a@b?.txt", "C:/logs/a@b?.txt"),
        ("logs/a@b?.txt", "logs/a@b?.txt"),
    ],
)
def test_redact_url_removes_credentials_and_query(location, expected):
    assert redact_url(location) == expected


@pytest.mark.parametrize("separator", ["/", "?", "#"])
def test_unparsable_password_is_hidden(read_lines, create_url, separator):
    url = create_url("missing").replace(f"{SECRET}@", f"{SECRET}{separator}{SECRET}@")
    with pytest.raises(GrowvecError, match="cannot read") as failure:
        read_lines(url)
    assert SECRET not in format_exception_chain(failure.value)


@pytest.mark.parametrize("path", ["stalled-headers", "stalled-body"])
def test_stalled_server_times_out(read_input, create_url, monkeypatch, path):
    monkeypatch.setattr(files, "TIMEOUT_SECONDS", 0.05)
    with pytest.raises(GrowvecError, match="timed out"):
        read_input(create_url(path))


def test_parquet_from_server_without_range_support(read_lines, create_url):
    assert read_lines(Corpus(create_url("table.parquet"), column="text")) == [["one", "two"]]
