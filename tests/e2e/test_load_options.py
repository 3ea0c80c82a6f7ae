"""What an HTTP load takes from its headers, and what it does with fields that are missing or unknown."""

import gzip

import pytest

from file_bytes import COMPRESSORS, PAST_THE_SAMPLE, WRITERS, jsonl, zstd
from refusal import assert_refused

pytest_plugins = "routes"

NAMES = "id BIGINT, name TEXT"
DEFAULTED = "id BIGINT, n BIGINT DEFAULT 7"
JOSE = {"id": 1, "name": "José"}


@pytest.mark.parametrize(
    "ending, media_type, codec, name",
    [
        ("csv", "text/csv; charset=windows-1252", "cp1252", "José €"),
        ("csv", 'text/csv;header=present; Charset="ISO-8859-1"', "latin-1", "José"),
        ("csv", "text/csv; charset=Shift_JIS", "shift_jis", "東京"),
        ("csv", "text/csv; charset=utf-16le", "utf-16-le", "José"),
        ("csv", "text/csv; charset=windows-1252", "utf-8-sig", "José"),
        ("jsonl", "application/x-ndjson; charset=windows-1252", "cp1252", "José €"),
    ],
    ids=["windows", "quoted", "shift_jis", "utf_16", "marked", "json"],
)
def test_the_charset_is_the_encoding(upload, ending, media_type, codec, name):
    data = WRITERS[ending]({"id": 1, "name": name}).encode(codec)
    upload(data, NAMES, f"a.{ending}", headers={"Content-Type": media_type}).gives((1, name))


def test_a_charset_that_is_not_known_is_refused(upload):
    upload("id,name\n1,a\n", NAMES, headers={"Content-Type": "text/csv; charset=klingon"}).fails("klingon")


@pytest.mark.parametrize("ending", WRITERS)
@pytest.mark.parametrize("coding", ["gzip", "GZIP", "zstd", "identity"])
def test_a_content_encoding_is_undone_in_any_format(upload, ending, coding):
    data = WRITERS[ending](JOSE)
    data = COMPRESSORS.get(coding.lower(), bytes)(data.encode() if isinstance(data, str) else data)
    upload(data, NAMES, f"a.{ending}", headers={"Content-Encoding": coding}).gives((1, "José"))


def test_every_member_of_a_gzip_body_is_read(upload):
    data = gzip.compress(b"id,name\n1,a\n") + gzip.compress(b"2,b\n")
    upload(data, NAMES, headers={"Content-Encoding": "gzip"}).gives((1, "a"), (2, "b"))


@pytest.mark.parametrize("coding", ["br", "deflate"])
def test_another_content_encoding_is_refused(upload, coding):
    upload("id,name\n1,a\n", NAMES, headers={"Content-Encoding": coding}).fails()
    assert_refused(upload.reply, 415, "", coding)


@pytest.mark.parametrize("coding", COMPRESSORS)
@pytest.mark.parametrize("cut", [False, True], ids=["plain", "cut"])
def test_a_body_that_is_not_in_its_content_encoding_loads_nothing(upload, coding, cut):
    data = b"id,name\n" + b"".join(b"%d,a\n" % n for n in range(1000))
    upload(COMPRESSORS[coding](data)[:-4] if cut else data, NAMES, headers={"Content-Encoding": coding}).fails(coding)
    assert upload.reply.status == 400


def test_the_limit_on_a_load_counts_unpacked_bytes(upload):
    mebibyte = zstd(b"\n" * 2**20)
    upload(mebibyte * 1025, NAMES, "a.jsonl", headers={"Content-Encoding": "zstd"}).fails()
    assert_refused(upload.reply, 413, "", "1 GiB")


@pytest.mark.parametrize("array", [False, True], ids=["lines", "array"])
def test_each_record_that_lacks_a_column_takes_its_default(upload, array):
    text = jsonl({"id": 1}, {"id": 2, "n": 5}, {"id": 3, "n": None}, {"id": 4}, {"id": 5, "N": 6})
    text = "[" + ",".join(text.splitlines()) + "]" if array else text
    upload(text, DEFAULTED, "a.json").gives((1, 7), (2, 5), (3, None), (4, 7), (5, 6))


def test_a_default_fills_a_column_that_takes_no_null(upload):
    columns = "id BIGINT, n BIGINT NOT NULL DEFAULT 7"
    upload(jsonl({"id": 1, "n": 5}, {"id": 2}), columns, "a.json").gives((1, 5), (2, 7))
    upload(jsonl({"id": 1}, {"id": 2, "n": None}), columns, "a.json").fails('"n"')


def test_a_column_with_a_default_may_first_appear_late(upload):
    text = jsonl({"id": 1}) * PAST_THE_SAMPLE + jsonl({"id": 2, "n": 5})
    upload(text, DEFAULTED, "a.json", "SELECT DISTINCT * FROM t").gives((1, 7), (2, 5))


def test_an_op_may_first_appear_late(upload):
    text = jsonl({"id": 1}) * PAST_THE_SAMPLE + jsonl({"id": 2}, {"id": 1, "_op": "d"})
    upload(text, "id BIGINT PRIMARY KEY", "a.json").gives((2,))


def test_an_unknown_field_is_an_error_however_late(upload):
    text = jsonl({"id": 1}) * PAST_THE_SAMPLE + jsonl({"id": 2, "refund": 5})
    upload(text, DEFAULTED, "a.json", "SELECT COUNT(*) FROM t").fails("refund")


def test_warnings_are_in_the_response(upload):
    upload("id,n\n1,2\n,\n3,4\n", DEFAULTED).gives((1, 2), (None, None), (3, 4))
    answer = upload.reply.json()
    assert answer["count"] == 3 and any("empty_rows" in warning for warning in answer["warnings"]), answer
