import io

import pytest

from growvec import Corpus, GrowvecError, Word2Vec
from growvec.corpus import readers

PROSE = "This directory has one visit on each line.\n"
IDS = "SKU-12 SKU-13 AB-12\n"


@pytest.fixture(params=["small files", "large files"])
def write_files(request, tmp_path, monkeypatch):
    if request.param == "large files":
        monkeypatch.setattr(readers, "SMALL_FILE_BYTES", 0)

    def write_texts(*texts):
        for index, text in enumerate(texts):
            (tmp_path / f"{index}.txt").write_text(text)
        return tmp_path

    return write_texts


def test_unsegmented_text_error_names_file_in_coalesced_block(read_lines, tmp_path):
    for index in range(9):
        (tmp_path / f"{index}.txt").write_text("plain words")
    (tmp_path / "1.txt").write_text("he said 学而时习之不亦说乎 to us", "utf-8")
    (tmp_path / "5.txt").write_text(
        "".join(f"A{n}我们今天在学校学习中文\n" for n in range(20)), "utf-8"
    )
    with pytest.raises(GrowvecError, match=r"^\S*5.txt has text without spaces"):
        read_lines(tmp_path)


@pytest.mark.parametrize("tokenizer", ["words", "whitespace"])
@pytest.mark.parametrize(
    "words",
    [
        "我们 今天 在 学校 学习 中文",
        "私 は 毎日 コーヒー を 飲み ます",
        "วันนี้ เรา เรียน ภาษา ไทย ที่ โรงเรียน",
    ],
)
def test_unsegmented_text_is_rejected_without_segmenter(read_content, words, tokenizer, caplog):
    unspaced = (words.replace(" ", "") + "\n") * 10
    with pytest.raises(GrowvecError, match=r"t.txt has text without spaces.*tokenize="):
        read_content("t.txt", unspaced, tokenizer)
    assert read_content("t.txt", (words + "\n") * 10, tokenizer) == [words.split()] * 10
    segmented = read_content("t.txt", unspaced, tokenize=list, deduplicate=False)
    assert segmented == [[*words.replace(" ", "")]] * 10
    assert not caplog.text
    read_content("t.txt", "plain words\n" * 500 + unspaced, tokenizer)
    assert "without spaces" in caplog.text


@pytest.mark.parametrize(
    ("line", "tokenizer"),
    [
        ("SKU-12 B00X4.z sku-12", "whitespace"),
        ("/home /cart/add", "whitespace"),
        ("New_York Paris Rio_Grande", "whitespace"),
        ("i12 i7 100003", "words"),
        ("In 1990, well-known U.S. firms paid 3.5 times more.", "words"),
        ("ALL IN CAPITALS", "words"),
    ],
)
def test_new_model_selects_tokenizer_that_preserves_ids(line, tokenizer):
    text = io.BytesIO(f"{line}\n".encode() * 9)
    model = Word2Vec(Corpus(text, deduplicate=False), vector_size=20, epochs=1)
    assert model.tokenizer == tokenizer
    assert tokenizer == "words" or set(model.wv) == set(line.split())


@pytest.mark.parametrize("line_count", [600, 20_000])
def test_tokenizer_selection_is_deferred_past_numeric_ids(read_lines, line_count, caplog):
    def read_last_line(line, tokenizer=None):
        return read_lines(io.BytesIO(b"1001 1002 1003 1004\n" * line_count + line), tokenizer)[-1]

    assert read_last_line(b"It was a well-known day.") == ["it", "was", "a", "well", "known", "day"]
    assert not caplog.text
    assert read_last_line(b"SKU-7 SKU-8", "words") == ["sku", "7", "sku", "8"]
    assert "'SKU-7'" in caplog.text
    assert read_last_line(b"sku-7 SKU-8") == ["sku-7", "SKU-8"]


def test_explicit_words_tokenizer_warns_about_ids(read_text, caplog):
    assert read_text("SKU-1 SKU-2") == [["sku", "1", "sku", "2"]]
    assert "'SKU-1'" in caplog.text


@pytest.mark.parametrize("texts", [(PROSE, IDS), (IDS, PROSE)])
def test_new_model_rejects_mixed_prose_and_ids(read_lines, write_files, texts):
    id_file, prose_file = texts.index(IDS), texts.index(PROSE)
    message = rf"{id_file}.txt contains ids such as 'SKU-12'.*{prose_file}.txt.*--tokenizer"
    with pytest.raises(GrowvecError, match=message):
        read_lines(write_files(*texts), None)


def test_explicit_tokenizer_accepts_mixed_prose_and_ids(read_lines, write_files, caplog):
    directory = write_files(PROSE, IDS, IDS)
    assert read_lines(directory, "whitespace") == [PROSE.split(), IDS.split(), IDS.split()]
    assert not caplog.records
    assert read_lines(directory, "words")[-1] == ["sku", "12", "sku", "13", "ab", "12"]
    assert len(caplog.records) == 1
    assert "1.txt contains ids such as 'SKU-12'" in caplog.text


@pytest.mark.parametrize(("text", "expected"), [(PROSE, "this"), (IDS, "SKU-12")])
def test_new_model_ignores_numeric_and_blank_files(read_lines, write_files, text, expected):
    lines = read_lines(write_files("1001 1002\n", "\n\n", text, "1003 1004\n"), None)
    assert lines[1][0] == expected
