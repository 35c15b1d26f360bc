import itertools

import numpy as np
import pytest

from growvec import GrowvecError
from growvec.corpus import formats, text_blocks
from growvec.kernels.tokenizer import is_utf8


def test_decoding_rejects_nul_bytes(read_text):
    with pytest.raises(GrowvecError, match="NUL bytes"):
        read_text("ustar\0 root")


@pytest.mark.parametrize("size", [1, 5, 1000])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_decoding_error_reports_line_number(monkeypatch, read_content, size, end):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", size)
    monkeypatch.setattr(formats, "SAMPLE_BYTES", size)
    text = f"é{end}{end}two{end}a caf".encode() + b"\xe9 au lait"
    with pytest.raises(GrowvecError, match=r"latin.txt, line 4, is not UTF-8 .*0xe9.*--encoding"):
        read_content("latin.txt", text)


def test_is_utf8_matches_python_decoder():
    leads = b"a\x80\xbf\xc0\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xff"
    trailing = b"a\x80\x8f\x90\x9f\xa0\xbf\xc2"
    for text in map(bytes, itertools.product(leads, trailing, trailing, trailing)):
        is_valid = text.decode(errors="ignore").encode() == text
        assert is_utf8(np.frombuffer(b"   %b " % text, np.uint8)) == is_valid, text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-8-sig"])
def test_decoding_uses_encoding_option(read_content, encoding):
    text = "un café\r\nœuf".encode(encoding)
    assert read_content("t.txt", text, encoding=encoding) == [["un", "café"], ["œuf"]]
