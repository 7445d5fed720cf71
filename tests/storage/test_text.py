import bz2
import gzip
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_jax.errors import InputError
from bert_jax.storage import limits, text
from bert_jax.storage.files import Path, read_json

CLEAN = "naïve 京都\n\nform\x0cfeed\u2028stays\n"
LINES = [(1, "naïve 京都"), (2, ""), (3, "form\x0cfeed\u2028stays")]


def read(tmp_path, content, **options):
    (tmp_path / "in").write_bytes(content)
    return list(text.read_lines(Path(tmp_path / "in"), **options))


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_every_way_of_saving_reads_alike(tmp_path, compress, encoding):
    for form in (CLEAN, CLEAN.replace("\n", "\r\n"), CLEAN.replace("\n", "\r"), CLEAN[:-1]):
        assert read(tmp_path, compress(form.encode(encoding))) == LINES
        assert text.read_whole(Path(tmp_path / "in")).rstrip("\n") == CLEAN[:-1]


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0\ufeff"))),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8-sig", "utf-16", "utf-32"]),
)
def test_any_lines_come_back(tmp_path_factory, lines, end, encoding):
    content = "".join(line + end for line in lines).encode(encoding)
    assert read(tmp_path_factory.getbasetemp(), content) == list(enumerate(lines, 1))


def test_the_marks_of_joined_files_are_no_part_of_the_text(tmp_path):
    joined = "fig\n".encode("utf-8-sig") + "plum\n".encode("utf-8-sig")
    assert read(tmp_path, joined) == [(1, "fig"), (2, "plum")]
    assert text.read_whole(Path(tmp_path / "in")) == "fig\nplum\n"


def test_a_models_json_may_be_utf_16_but_must_be_valid(tmp_path):
    (path := Path(tmp_path / "in")).write_bytes('{"a": "b"}'.encode("utf-16"))
    assert read_json(path) == {"a": "b"}
    path.write_bytes(b'{"a": "\0"}')
    with pytest.raises(InputError, match="not valid JSON"):
        read_json(path)


def test_a_bad_byte_is_placed_and_a_flag_mends_it(tmp_path):
    with pytest.raises(InputError, match=r"in:2: not valid utf-8.*--encoding"):
        read(tmp_path, b"fine\nna\xefve\n")
    with pytest.raises(InputError, match="in:2: not valid utf-8"):
        text.read_whole(Path(tmp_path / "in"))
    assert read(tmp_path, b"fine\nna\xefve\n", encoding="latin-1")[1] == (2, "naïve")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (gzip.compress(b"many words\n" * 999)[:-9], {}, "cannot be read"),
        ("Owls hunt.\n".encode("utf-16-le"), {}, "UTF-16 without"),
        (b"x", {"encoding": "klingon"}, "not a known text encoding"),
        (b"ok\n" + b"x" * 101, {}, "in:2: the line is over 100"),
    ],
    ids=["cut short", "no mark", "encoding", "long line"],
)
def test_unreadable_files_are_refused(tmp_path, monkeypatch, content, options, message):
    monkeypatch.setattr(limits, "MAX_LINE_CHARS", 100)
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, **options)


@pytest.mark.parametrize("line", ['{"a": ', "[1]", "[" * 100_000], ids=["open", "list", "deep"])
def test_bad_json_names_its_line(tmp_path, line):
    (tmp_path / "in").write_text('{"a": 1}\n\n' + line)
    with pytest.raises(InputError, match="in:3"):
        list(text.read_json_lines(Path(tmp_path / "in")))


def test_json_may_be_nested_100_deep_and_no_more(tmp_path):
    path = Path(tmp_path / "in")
    path.write_text('{"a": [' * 50 + "]}" * 50)
    assert "a" in text.read_json_document(path)
    path.write_text("[" + path.read_text() + "]")
    with pytest.raises(InputError, match="more than 100 deep"):
        text.read_json_document(path)


@pytest.mark.parametrize(
    ("filler", "reader", "message"),
    [
        (b"x", lambda path: list(text.read_lines(path)), "in:1: the line is over 67,108,864"),
        (b"\n", text.read_json_document, "in is over 268,435,456"),
    ],
    ids=["line", "document"],
)
def test_the_real_limits_stop_a_small_file_that_unpacks_to_4_gb(tmp_path, filler, reader, message):
    (tmp_path / "in").write_bytes(gzip.compress(filler * 2**24) * 256)
    with pytest.raises(InputError, match=message):
        reader(Path(tmp_path / "in"))
