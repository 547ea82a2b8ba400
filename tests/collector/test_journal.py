from collector.journal import Journal
from tests.support.stored import span

FIRST, SECOND = [span(step=1), span(step=2)], [span(step=3), span(step=4)]


def read_all(journal, position=0):
    records, unreadable = [], 0
    while position < journal.end:
        batch = journal.read(position)
        records, unreadable, position = records + batch.records, unreadable + batch.unreadable, batch.end
    return records, unreadable


def two_groups(folder):
    journal = Journal(folder, 0)
    journal.append(FIRST)
    middle = journal.end
    journal.append(SECOND)
    journal.close()
    [segment] = folder.iterdir()
    return segment, middle


def test_a_group_torn_at_any_byte_is_ignored_and_writing_goes_on(tmp_path):
    segment, middle = two_groups(tmp_path)
    whole = segment.read_bytes()
    for size in range(len(whole)):
        for path in tmp_path.iterdir():
            path.unlink()
        segment.write_bytes(whole[:size])
        journal = Journal(tmp_path, 0)
        journal.append([span(step=5)])
        journal.close()
        assert read_all(journal) == ([*(FIRST if size >= middle else []), span(step=5)], 0)


def test_a_damaged_group_is_counted_and_the_next_is_read(tmp_path):
    segment, _ = two_groups(tmp_path)
    segment.write_bytes(segment.read_bytes().replace(b"s1", b"s9"))
    assert read_all(Journal(tmp_path, 0)) == (SECOND, 1)


def test_only_segments_that_were_read_whole_are_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr("collector.journal.SEGMENT_BYTES", 1)
    journal = Journal(tmp_path, 0)
    for group in (FIRST, SECOND, FIRST):
        journal.append(group)
    position = journal.read(0).end
    journal.release(position, current_too=True)
    assert len(list(tmp_path.iterdir())) == 2
    assert read_all(journal, position) == (SECOND + FIRST, 0)
    journal.release(journal.end, current_too=True)
    assert list(tmp_path.iterdir()) == []
