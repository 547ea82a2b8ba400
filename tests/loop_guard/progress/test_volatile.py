import pytest

from loop_guard.progress.volatile import PIECE_BYTES, steady


def same(one, other, troubled=False):
    return len({steady(text.encode(), timed=True, troubled=troubled)[0] for text in (one, other)}) == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("at 2031-01-31 23:59:59,120 stop", "at 2031-02-01 00:00:03,7 stop"),
        ("9:59:59 up", "10:00:01 up"),
        ("real 0m9.98s", "real 1m10.2s"),
        ("in 999 ms", "in 1001 ms"),
        ("Wall time: 0.5 seconds", "Wall time: 12 seconds"),
        ('{"duration_seconds":0.1}', '{"duration_seconds":10.25}'),
        ('{\\"request_id\\": \\"req_9aB\\"}', '{\\"request_id\\": \\"req_Xyzw7\\"}'),
        ("X-Request-ID: 4f-1a", "X-Request-ID: 77-b2"),
        ("in 80\u00b5s", "in 95\u00b5s"),
        ("elapsed=3 took 4 latency: 5 ts 6 wall_ms=7", "elapsed=4 took 5 latency: 6 ts 7 wall_ms=8"),
        ("PID 7", "PID 12345"),
    ],
)
def test_what_changes_by_itself_is_set_aside(one, other):
    assert same(one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("3 steps left", "2 steps left"),
        ("41% in 3s", "42% in 3s"),
        ("order_id: 4417", "order_id: 4418"),
        ("rapid 5", "rapid 6"),
        ("2031-01-30", "2031-01-31"),
        ("next slot 14:30", "next slot 15:30"),
        ("cart.py:12:5", "cart.py:13:5"),
        ("02:42:10:11:00:02", "02:42:10:11:00:03"),
        ("register 0x1f", "register 0x2f"),
        ("commit 3fa2b1c9", "commit 77d0e4aa"),
    ],
)
def test_numbers_that_matter_are_kept(one, other):
    assert not same(one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("ref 3fa2b1c9", "ref 77d0e4aa"),
        ("/tmp/tmpa8_kq2zx/a", "/tmp/tmpw0c1mmpe/a"),
        ("[3fa2b1c9]", "[77d0e4aa]"),
        ("req_7Kx", "req_Zp2"),
        ("worker 3", "worker 12"),
        ("attempt #3", "attempt #4"),
        ("retry 9", "retry 10"),
        ("at 14:30", "at 14:31"),
        ("db[411]:", "db[9120]:"),
    ],
)
def test_bare_ids_are_set_aside_in_errors_only(one, other):
    assert same(one, other, troubled=True)
    assert not same(one, other)


@pytest.mark.parametrize("before", range(12))
def test_a_time_is_set_aside_where_two_pieces_meet(before):
    filler = " " * (PIECE_BYTES - before)
    assert same(filler + "10:00:01 up", filler + "10:00:02 up")


@pytest.mark.parametrize(
    ("spelling", "incidental"),
    [
        ("Wall time: 0.# seconds", True),
        ('{"wall_time_seconds": 0.#}', True),
        ('{"took": #, "executionTimeMs": #}', True),
        ('{"timestamp": "2031-01-31T10:00:0#.5Z"}', True),
        ("Date: Fri, 31 Jan 2031 10:00:0# GMT", True),
        ("[10:00:0#] rows", True),
        ("5 passed in 1m#.5s", True),
        ("request_id=a# <Row at 0x7f#>", True),
        ("Time: # ms, latency: # ms, rows, time: # ms, took # ms", True),
        ("pid=# at 10:00:0# req_id=a# rows in #s <Row at 0x7f#>", True),
        ("real 0m0.#s user 0m0.#s sys 0m0.#s", True),
        ("took #ms: 09:00:00 10:00:00 11:00:00 12:00:00 13:00:00 (0.# sec)", True),
        ("That means: # ms", True),
        ("mean: # ms", False),
        ('{"p99_ms": #}', False),
        ("09:00:00 10:00:00 11:00:0# 12:00:00 13:00:00", False),
        ('{"start_time": "2031-01-0#T10:00:00Z"}' * 5, False),
    ],
)
def test_between_calls_only_the_calls_own_times_are_set_aside(spelling, incidental):
    one, other = (steady(spelling.replace("#", n).encode(), timed=True, troubled=False) for n in "12")
    assert one[0] == other[0]
    assert (one[1] == other[1]) == incidental
