import pytest

from growvec import GrowvecError
from growvec.vectors.datasets import (
    AnalogyDataset,
    SimilarityDataset,
    read_analogies,
    read_dataset,
    read_datasets,
    read_pairs,
)


@pytest.mark.parametrize(
    "content",
    [
        "cat\tdog\t7.5\ncafé\ttea\t3",
        "\ufeffcat dog 7.5\r\n\r\ncafé  tea 3 \r\n",
        "# a comment\rcat\tdog\t7.5\rcafé\ttea\t3\r",
        'Word 1,Word 2,Human (mean)\n"cat","dog","7.5"\n,,\ncafé, tea, 3\n',
        "score,first,second,remarks\n7.5,cat,dog,both are pets\n3,café,tea,\n",
        "My ratings;;\nExported 2024;;\n\nWORD1;WORD2;SCORE\ncat;dog;7,5;\ncafé;tea;3;\n",
    ],
)
def test_read_dataset_accepts_pair_layouts(tmp_path, content):
    (tmp_path / "set").write_bytes(content.encode())
    pairs = read_dataset(tmp_path / "set")
    assert (pairs.items, pairs.scores.tolist()) == ([("cat", "dog"), ("café", "tea")], [7.5, 3])


@pytest.mark.parametrize(
    ("content", "sections"),
    [
        ("a\tb\tc\td\r\ne\tf\tg\th\r\n", []),
        (": x\na b c d\n: y z\ne f g h", [("x", slice(0, 1)), ("y z", slice(1, 2))]),
        ("A title\n: x,,,\na,b,c,d\n,,,\ne,f,g,h", [("x", slice(0, 2))]),
    ],
)
def test_read_dataset_accepts_analogy_layouts(tmp_path, content, sections):
    (tmp_path / "set").write_bytes(content.encode())
    assert read_dataset(tmp_path / "set") == ([tuple("abcd"), tuple("efgh")], sections)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a b 1\nc d high\ne f 2", "line 2: expected two words and one score"),
        (b"a b c d\n\ne f g\nh i j k", "line 3: expected four words"),
        (b"a,b,1.5,0\nc,d,2.5,1", "line 2 is 'c,d,2.5,1'"),
        (b"a b 1\ncaf\xe9 d 2", "line 2: .*--encoding"),
        (b"", "not a test set"),
    ],
)
def test_read_dataset_reports_malformed_content(tmp_path, content, message):
    (tmp_path / "set").write_bytes(content)
    with pytest.raises(GrowvecError, match=message):
        read_dataset(tmp_path / "set")


def test_read_dataset_warns_about_skipped_first_line(tmp_path, caplog):
    (tmp_path / "set").write_text("a b n/a\nc d 1\ne f 2")
    assert len(read_dataset(tmp_path / "set").items) == 2
    assert "line 1: skipped as a header: 'a b n/a'" in caplog.text


def test_read_datasets_recurses_and_logs_skipped_files(tmp_path, caplog):
    (tmp_path / "sub").mkdir()
    for name, text in {"sub/p": "a b 1", ".hidden": "a b 1", "README": "Read me."}.items():
        (tmp_path / name).write_text(text)
    datasets = read_datasets([tmp_path], "utf8")
    assert {path.name: type(dataset) for path, dataset in datasets.items()} == {
        "p": SimilarityDataset
    }
    assert "README" in caplog.text


@pytest.mark.parametrize("limit", ["_MAX_BYTES", "_MAX_LINES"])
def test_read_dataset_enforces_size_limits(write_file, monkeypatch, limit):
    monkeypatch.setattr(f"growvec.vectors.datasets.{limit}", 10)
    with pytest.raises(GrowvecError, match="exceeds the test set limit"):
        read_dataset(write_file("a b 1\n" * 11))


def test_pairs_may_start_with_a_hash(write_file):
    pairs = read_dataset(write_file("# version 2\n#word1 word2 score\n#ai #ml 9\ndog #ai 1\n"))
    assert pairs.items == [("#ai", "#ml"), ("dog", "#ai")]
    assert read_dataset(write_file("#a #b #c #d\n")).items == [("#a", "#b", "#c", "#d")]


@pytest.mark.parametrize(
    ("content", "items"),
    [
        (",word1,word2,similarity\n0,a,b,1.5\n7,c,d,2\n", [("a", "b"), ("c", "d")]),
        ('"","x","y","z"\n"1","a","b",1.5\n"2","c","d",2\n', [("a", "b"), ("c", "d")]),
        ("id;x;y;score\n9;a;b;1,5\n3;c;d;2\n", [("a", "b"), ("c", "d")]),
        ("1. a b 1.5\n2. c d 2\n", [("a", "b"), ("c", "d")]),
        (",0,1,2\n0,11,12,1.5\n1,13,14,2\n", [("11", "12"), ("13", "14")]),
        ("1,12,1.5\n2,14,2\n", [("1", "12"), ("2", "14")]),
    ],
)
def test_pairs_index_column_is_dropped(write_file, content, items):
    for read_file in read_dataset, read_pairs:
        pairs = read_file(write_file(content))
        assert pairs.items == items
        assert pairs.scores.tolist() == [1.5, 2]


def test_index_column_is_not_read_as_a_word(write_file):
    with pytest.raises(GrowvecError, match="not a test set"):
        read_dataset(write_file(",word,score\n0,a,1.5\n1,b,2\n"))


@pytest.mark.parametrize(
    "content",
    [
        "1,a,b,c,d\n2,e,f,g,h\n",
        ",w,x,y,z\n0,a,b,c,d\n1,e,f,g,h\n",
        ": first\n1 a b c d\n: second\n1 e f g h\n",
    ],
)
def test_analogies_index_column_is_dropped(write_file, content):
    for read_file in read_dataset, read_analogies:
        analogies = read_file(write_file(content))
        assert isinstance(analogies, AnalogyDataset)
        assert analogies.items == [tuple("abcd"), tuple("efgh")]
