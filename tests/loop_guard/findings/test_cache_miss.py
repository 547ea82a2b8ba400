import pytest

from tests.support.findings import CACHE_READ, CACHE_WRITE, INPUT, MARK, Talk, tool

RULES = "Be careful with the files. " * 100
TOOLS = [tool("read"), tool("edit")]


def system(time):
    return [{"type": "text", "text": f"{RULES}It is {time} now. {RULES}", **MARK}]


def warm(**fields):
    talk = Talk(system=system("10:15"), tools=TOOLS, **fields)
    talk.use(written=20_000, fresh=0, result="first " * 2000)
    talk.use(read=20_000, fresh=0)
    return talk


def test_a_time_in_the_system_prompt():
    talk = warm()
    talk.fields["system"] = system("10:16")
    talk.use(written=20_100, fresh=0)
    (found,) = talk.findings()
    assert (found.rule, found.step, found.subject) == ("cache_miss", 3, "system prompt")
    assert "characters 2,689 to 2,720" in found.message and len(RULES + "It is 10:16") == 2711
    assert "10:16" in found.excerpt and "10:16" not in found.message
    assert found.cost_nusd == pytest.approx(20_000 * (CACHE_WRITE - CACHE_READ), rel=0.01)


def test_a_miss_in_a_region_is_priced_at_that_regions_rates():
    costs = []
    for region in ("global", "us"):
        talk = Talk(model="claude-opus-4-6", inference_geo=region, system=system("10:15"))
        talk.use(written=20_000, fresh=0)
        talk.fields["system"] = system("10:16")
        talk.use(written=20_100, fresh=0)
        costs.append(talk.cost("cache_miss"))
    assert costs[0] and costs[1] == pytest.approx(costs[0] * 1.1)


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        (TOOLS[::-1], "order"),
        ([*TOOLS, tool("run")], "`run` was added"),
        (TOOLS[:1], "`edit` was taken out"),
        ([TOOLS[0], tool("edit", "New words.")], "definition of `edit`"),
    ],
)
def test_a_change_of_tools(tools, words):
    talk = warm()
    talk.fields["tools"] = tools
    talk.use(written=20_100)
    (found,) = talk.findings()
    assert found.subject == "tools" and words in found.message


def test_an_edited_message_costs_only_what_was_not_read():
    talk = warm()
    talk.messages[4]["content"][0]["content"] = "second " * 2000
    talk.use(read=20_000, fresh=0)
    talk.messages[2]["content"][0]["content"] = "cleared"
    talk.use(read=17_000, written=3100, fresh=0)
    (found,) = talk.findings()
    assert "message 3 (role tool)" in found.message
    assert found.cost_nusd == pytest.approx(3000 * (CACHE_WRITE - CACHE_READ), rel=0.02)


def test_a_cache_that_needs_no_marks_and_so_never_got_a_hit():
    talk = Talk(model="automatic")
    for minute in range(3):
        talk.fields["system"] = f"It is 10:1{minute}. {RULES}"
        talk.use(fresh=5000 + minute * 100)
    assert talk.cost("cache_miss") == (5000 + 5100) * (INPUT - CACHE_READ)


def test_a_moved_mark_and_a_respelling_are_no_change():
    talk = warm()
    talk.messages[0]["content"] = [{"type": "text", "text": talk.messages[0]["content"], **MARK}]
    talk.fields |= {"system": system("10:15")[0]["text"], "tools": [TOOLS[0], TOOLS[1] | MARK]}
    talk.use(written=20_100)
    assert not talk.findings()


@pytest.mark.parametrize(("after_s", "usage"), [(0, {"read": 20_000}), (301, {"written": 20_100})])
def test_a_change_that_cost_nothing_or_came_after_the_cache_expired(after_s, usage):
    talk = warm()
    talk.fields["system"] = system("10:16")
    talk.now_us += after_s * 1_000_000
    talk.use(**usage)
    assert not talk.findings("cache_miss")


def test_a_small_late_change_is_not_blamed_for_a_whole_miss():
    talk = warm()
    talk.use(read=20_000)
    talk.messages[4]["content"][0]["content"] = "fine"
    talk.use(written=20_200)
    assert not talk.findings()


def test_after_a_reload_it_names_the_part_and_no_characters():
    talk = warm()
    talk.reload()
    talk.use(read=20_000, fresh=0)
    talk.reload()
    talk.fields["system"] = system("10:16")
    talk.use(written=20_100)
    (found,) = talk.findings()
    assert found.message.endswith("changed in the system prompt.")


def test_a_long_prefix_that_is_never_cached():
    talk = Talk()
    for _ in range(19):
        talk.use(fresh=20_000)
    talk.finish(fresh=20_000)
    assert {found.subject for found in talk.findings()} == {"never cached"}
    assert talk.cost("cache_miss") == 17 * 20_000 * (INPUT - CACHE_READ)


@pytest.mark.parametrize(("model", "tokens"), [("claude-mock", 5000), ("automatic", 20_000)])
def test_a_short_prefix_or_a_cache_that_the_client_cannot_turn_on(model, tokens):
    talk = Talk(model=model)
    for _ in range(6):
        talk.use(fresh=tokens)
    assert not talk.findings()


def test_a_guessed_rate_hides_no_miss():
    talk = warm(service_tier="priority")
    talk.fields["system"] = system("10:16")
    assert talk.use(written=20_100, fresh=0).usage_estimated
    assert [found.rule for found in talk.findings()] == ["cache_miss"]


def test_a_reply_with_no_usage_shows_no_miss():
    talk = warm(service_tier="priority")
    talk.fields["system"] = system("10:16")
    assert talk.send({"content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn"}).step
    assert not talk.findings("cache_miss")


def prose(seed, tokens):
    """Five bytes a token."""
    return "".join(f"Note {seed}{n:04} tells of one more of the many things. " for n in range(tokens // 10))


@pytest.mark.parametrize("place", ["system", "first message", "tools"])
@pytest.mark.parametrize("stable", [0, 8000])
def test_text_that_was_never_sent_is_no_miss(place, stable):
    talk = Talk(model="automatic")
    for turn in "ab":
        context, rules = prose(turn, 20_000), prose("z", stable)
        if place == "tools":
            talk.fields |= {"tools": [tool("read", context)], "system": rules}
        elif place == "system":
            talk.fields["system"] = f"Turn {turn}, {rules}{context}"
        else:
            talk.messages[0]["content"] = context + rules
        talk.use(fresh=20_100 + stable)
    assert talk.cost("cache_miss") == pytest.approx(stable * (INPUT - CACHE_READ), rel=0.05)


def test_the_history_behind_new_context_is_missed_and_a_new_question_is_not():
    talk = Talk(model="automatic", task=prose("t", 5000), system=prose("a", 20_000))
    talk.finish(fresh=25_000)
    talk.fields["system"] = prose("b", 20_000)
    talk.say(prose("q", 5000))
    talk.finish(fresh=30_000)
    assert talk.cost("cache_miss") == pytest.approx(5000 * (INPUT - CACHE_READ), rel=0.15)


def test_a_message_that_was_written_anew_is_no_miss():
    talk = warm()
    talk.messages[2]["content"][0]["content"] = "other " * 2000
    talk.use(read=17_000, written=3100, fresh=0)
    assert not talk.findings()
