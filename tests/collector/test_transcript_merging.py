from msgspec import json
from msgspec.structs import replace

from collector.summary import RunRow
from collector.transcript_merging import next_copy
from loop_guard import records as r
from tests.support.stored import T0, content, span

ROW = RunRow("a", "p", T0, T0, 1, 1)


def test_nothing_is_doubled_and_equal_records_stay_two():
    run = [r.RunOpened("a", "p", T0), span(), *[r.Event("a", "p", T0)] * 2, content("Hi")]
    first = next_copy(b"", ROW, run)
    assert next_copy(first, ROW, run) == first
    assert len(json.decode(next_copy(next_copy(b"", ROW, run[:3]), ROW, run))["records"]) == len(run)


def test_a_report_that_has_since_been_counted_elsewhere_is_so_in_the_copy():
    report = r.ReportedSpan("a", "p", T0, counted=True)
    later = next_copy(next_copy(b"", ROW, [report]), ROW, [replace(report, counted=False)])
    assert [record["counted"] for record in json.decode(later)["records"]] == [False]


def test_what_cannot_be_read_is_left_in_the_file():
    odd = [b'{"records": [{"type": "FromALaterVersion"}]}', b"{cut short \xff"]
    assert next_copy(b"\n".join(odd), ROW, [span()]).splitlines()[1:] == odd
