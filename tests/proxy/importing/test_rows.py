import gzip
import io
import json

import pytest

from proxy.importing import rows

ONE, TWO = ({"messages": [{"role": "user", "content": text}]} for text in ("één\u2028", "two"))
LINES = "\n".join(json.dumps(row, ensure_ascii=False) for row in (ONE, TWO)).encode()


def read(data, name="runs.jsonl"):
    return list(rows.read_rows(io.BytesIO(data), name))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.jsonl", LINES),
        ("a.json", LINES),
        ("a.jsonl", b"\xef\xbb\xbf" + LINES.replace(b"\n", b"\r\n\r\n")),
        ("a.jsonl", LINES.replace(b"\n", b"\r")),
        ("a.jsonl", LINES.decode().replace("\n", "\r\n").encode("utf-16")),
        ("A.JSONL.GZ", gzip.compress(LINES)),
        ("a.jsonl.gz", gzip.compress(LINES.decode().encode("utf-16"))),
        ("a.json", json.dumps([ONE, TWO]).encode()),
        ("a.json", json.dumps([ONE, TWO], indent=2).encode()),
        ("a.jsonl", json.dumps([ONE, TWO], indent=2).encode()),
        ("a.json", json.dumps([ONE["messages"], TWO["messages"]], indent=2).encode()),
    ],
)
def test_every_layout_gives_the_same_rows(name, data):
    assert [row.value for row in read(data, name)] == [ONE, TWO]


def test_a_bad_line_is_named_and_the_rest_is_read():
    found = read(b'{"messages": [\n\n' + LINES + b"\n" + b"[" * 100_000)
    assert [(row.place, row.value) for row in found] == [
        ("line 1", None),
        ("line 3", ONE),
        ("line 4", TWO),
        ("line 5", None),
    ]
    assert "column 15" in found[0].problem and "nested too deeply" in found[3].problem


def test_a_fault_in_a_document_has_its_line():
    [row] = read(b'\n[\n  {"messages": []},\n  {"messages": oops}\n]', "a.json")
    assert "line 4, column 16" in row.problem


def test_a_line_past_the_limit_costs_only_itself(monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROW_CHARS", 100)
    long, *rest = read(b"x" * 500 + b"\n" + LINES)
    assert "larger than" in long.problem
    assert [(row.place, row.value) for row in rest] == [("line 2", ONE), ("line 3", TWO)]


def test_what_came_before_the_end_of_a_torn_gzip_file_is_kept():
    *whole, torn = read(gzip.compress(LINES + b"\n")[:-6], "a.jsonl.gz")
    assert [row.value for row in whole] == [ONE, TWO]
    assert (torn.place, "cannot be read" in torn.problem) == ("line 3", True)


@pytest.mark.parametrize(("encoding", "cut"), [("utf-8", 1), ("utf-16", 1), ("utf-16", 2)])
def test_a_file_that_ends_inside_a_character_loses_only_its_last_line(encoding, cut):
    *whole, torn = read(f'{LINES.decode()}\n{{"id": "é'.encode(encoding)[:-cut])
    assert [row.value for row in whole] == [ONE, TWO]
    assert torn.place == "line 3" and torn.problem and "UTF-8" not in torn.problem


@pytest.mark.parametrize(("indent", "place"), [(None, "line 1"), (2, "the file")])
def test_text_in_a_legacy_encoding_is_refused_and_not_mangled(indent, place):
    text = json.dumps({"messages": [{"role": "user", "content": "één"}]}, ensure_ascii=False, indent=indent)
    [row] = read(text.encode("cp1252"))
    assert (row.place, row.value) == (place, None) and "not UTF-8" in row.problem


def test_half_a_character_in_utf16_costs_no_row():
    text = f'{LINES.decode()}\n{{"id": "\ud83d"}}\n{LINES.decode()}'
    values = [row.value for row in read(text.encode("utf-16", "surrogatepass"))]
    assert values == [ONE, TWO, {"id": "\ufffd"}, ONE, TWO]


def test_a_file_that_is_not_text_is_named_once():
    [row] = read(gzip.compress(LINES * 100))
    assert "name it .gz" in row.problem


def test_a_bare_cr_inside_a_row_does_not_end_it():
    assert [row.value for row in read(LINES.replace(b": ", b":\r"))] == [ONE, TWO]
    bad, good = read(b'{"messages": "a\rb"}\n' + json.dumps(TWO).encode())
    assert bad.problem == "it is not JSON (column 16: Invalid control character)"
    assert (good.place, good.value) == ("line 2", TWO)
