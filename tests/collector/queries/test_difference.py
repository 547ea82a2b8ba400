from collector.queries.difference import difference


def test_a_change_deep_in_a_long_text_is_found_and_the_rest_is_owned_up_to():
    before = [str(number) for number in range(50_000)]
    after = [*before[:30_000], "changed", *before[30_001:-1], "too"]
    lines = difference("\n".join(before), "\n".join(after))
    assert [(line.change, line.text) for line in lines if line.change != "same"] == [
        ("removed", "30000"),
        ("added", "changed"),
        ("gap", "Later lines were not compared."),
    ]


def test_a_change_at_the_end_of_one_long_line_is_shown():
    *_, removed, added = difference("x" * 9000 + " took 1s", "x" * 9000 + " took 2s")
    assert (removed.text[-7:], added.text[-7:]) == ("took 1s", "took 2s")
    assert len(added.text) < 500
    assert [added.text[start:end] for start, end in added.words] == ["2s"]
