import json
import random

import pytest

from loop_guard.edited import EditedHistory, Edits
from loop_guard.history import Recogniser
from loop_guard.records import Edit
from proxy.wire.chat import WIRE
from tests.support.scripted import user


def history_of(messages):
    return Recogniser().read(WIRE.read_request(json.dumps({"messages": messages}).encode(), ""))


def answer(number):
    return {"role": "tool", "tool_call_id": f"c{number}", "content": "x" * 20}


def edit_at(edited, place, family=None):
    return Edit("", "", 0, *edited.slot(place, 0), 2, 10, f"<{place}>", removed_tokens=place, family=family)


@pytest.mark.parametrize("seed", range(10))
def test_however_a_history_changes_it_is_edited_as_it_would_be_afresh(seed):
    dice, edits, messages = random.Random(seed), Edits(), [answer(0)]
    edited, changed = EditedHistory(edits, family=0), 0
    for _ in range(80):
        messages += [answer(dice.randrange(4)) for _ in range(dice.randrange(1, 4))]
        place, luck = dice.randrange(len(messages)), dice.random()
        if luck < 0.1:
            del messages[place + 1 :]
        elif luck < 0.2:
            del messages[place]
        elif luck < 0.4:
            messages[place] = messages[place] | {"cache_control": luck}
        history = history_of(messages)
        edited.follow(history)
        if dice.random() < 0.4:
            edits.add(edit_at(edited, dice.randrange(len(messages)), dice.choice([None, 0, 1])))
            edited.follow(history)
        EditedHistory(edits, family=1).follow(history_of(messages[place:]))
        reloaded = Edits()
        for edit in edits.in_order:
            reloaded.add(edit)
        afresh = EditedHistory(reloaded, family=0)
        afresh.follow(history)
        assert (edited.sent, edited.saved_tokens) == (afresh.sent, afresh.saved_tokens)
        changed += len(edited.sent)
    assert changed > 80


@pytest.mark.parametrize("opening", ["go", "go, and the time is 12:01"])
def test_only_the_entries_that_are_new_are_read_or_edited(monkeypatch, opening):
    edits, messages = Edits(), [user("go"), *map(answer, range(50))]
    edited = EditedHistory(edits, family=0)
    edited.follow(history := history_of(messages))
    for place in range(1, 51):
        edits.add(edit_at(edited, place))
    edited.follow(history)

    history, read = history_of([user(opening), *messages[1:], answer(50)]), []
    message = type(history).message
    monkeypatch.setattr(type(history), "message", lambda h, place: read.append(place) or message(h, place))
    monkeypatch.setattr(WIRE, "edit_item", None)
    edited.follow(history)
    assert read == ([51] if opening == "go" else [0, 51]) and list(edited.sent) == list(range(1, 51))


def test_a_fork_shares_the_entries_of_its_parent_for_as_long_as_either_has_them():
    edits, messages = Edits(), [*map(answer, range(3))]
    parent, fork = EditedHistory(edits, family=0), EditedHistory(edits, family=0)
    parent.follow(history_of(messages))
    edits.add(edit_at(parent, 1))
    parent.follow(history_of(messages))
    fork.follow(history_of([*messages, user("Suggest a prompt")]))
    assert fork.sent[1] is parent.sent[1]

    for edited in (parent, fork):
        edited.follow(history_of([user("A summary")]))
    assert len(edits.entries) == 1
