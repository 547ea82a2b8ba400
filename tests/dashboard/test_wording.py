from dashboard import wording


def test_figures_roll_over_to_the_next_unit():
    assert [wording.compact(n) for n in (999, 1000, 99_960, 999_600, 2.5e9)] == [
        "999",
        "1.0k",
        "100k",
        "1.0M",
        "2.5B",
    ]
    assert [wording.duration(ms) for ms in (0.2, 999.7, 59_800, 3_725_000, 9e7, float("nan"))] == [
        "<1 ms",
        "1.0 s",
        "1 min",
        "1 h 2 min",
        "1 d 1 h",
        wording.NONE,
    ]


def test_only_backticks_become_markup():
    assert wording.prose("`<b>` & <i>") == "<code>&lt;b&gt;</code> &amp; &lt;i&gt;"


def test_characters_that_hide_or_reorder_text_are_spelt_out():
    assert wording.visible("rm \u202etxt\r\tok\n") == "rm \\u202etxt\\r\tok\n"


def test_arguments_are_split_only_when_they_are_an_object():
    assert wording.argument_fields('{"code": "a\\nb", "n": [1]}') == [("code", "a\nb"), ("n", "[1]")]
    for other in ("ls -l", "[1]", '{"cut": "of', '{"a": "\\ud83d"}', '{"a":' + "[" * 100_000):
        assert wording.argument_fields(other) == []


def test_a_line_of_arguments_is_readable_also_when_it_was_cut_short():
    assert wording.arguments_line('{"command":"cat a.py | gr') == "cat a.py | gr"
    assert wording.arguments_line('{"path":"a","lines":[1,2]}') == "path: a, lines: [1,2]"
    assert wording.arguments_line("ls -l") == "ls -l"
