import random

import pytest

from stepwell.cli.live_text import LiveText

DROPPED = "[That reply was dropped. This one replaces it.]\n"
LATE = "[A reply is under way. It is shown when it is whole.]\n"


def shown(*happenings, shows_all=True):
    """Each is a delta, as `(attempt, offset, text)`, or the whole reply."""
    written = []
    live = LiveText(written.append, shows_all)
    for each in happenings:
        if isinstance(each, str):
            live.on_response("r:1", each)
        else:
            live.on_delta(
                {"stepId": "r:1"} | dict(zip(("attempt", "offset", "text"), each, strict=True))
            )
    live.end_line()
    return "".join(written).replace(" " * 6, ">")


@pytest.mark.parametrize(
    ("happenings", "expected"),
    [
        ([(1, 0, "one "), (1, 4, "two")], ">one two\n"),
        ([(1, 0, "one "), (1, 8, "three")], ">one \n"),
        ([(1, 0, "one "), (1, 8, "three"), "one two three"], ">one two three\n"),
        ([(1, 4, "two"), "one two"], f"{LATE}>one two\n"),
        (["one"], ">one\n"),
        ([(1, 0, "on"), "two"], f">on\n{DROPPED}>two\n"),
        ([(1, 0, "on"), (2, 0, "tw"), "two"], f">on\n{DROPPED}>two\n"),
        ([(1, 0, "on"), (2, 1, "wo"), "two"], f">on\n{DROPPED}{LATE}>two\n"),
        ([(1, 0, "one\n\n"), "one"], ">one\n\n"),
        ([(1, 0, "a\r"), (1, 2, "\n\tb\x1b"), (1, 6, "[2J\rc\r")], ">a\n>\tb\\x1b[2J\\rc\\r\n"),
    ],
)
def test_a_reply_is_shown_once_and_as_text(happenings, expected):
    assert shown(*happenings) == expected


def test_beside_whole_rows_only_a_reply_that_began_is_finished():
    assert shown("one", shows_all=False) == ""
    assert shown((1, 0, "o"), "one", shows_all=False) == ">one\n"


@pytest.mark.parametrize("seed", range(20))
def test_lost_and_repeated_deltas_change_nothing(seed):
    chance = random.Random(seed)
    reply = "".join(chance.choices("ab\n\r\x1b図😀", k=60))
    deltas = [(1, n, reply[n : n + chance.randint(1, 9)]) for n in range(0, 60, 2)]
    assert shown(deltas[0], *(d for d in deltas if chance.random() < 0.9), reply) == shown(reply)


def test_an_output_is_known_as_text_or_as_the_value_that_was_spelled():
    live = LiveText(lambda text: None, shows_all=True)
    assert not live.has_shown(None)
    live.on_response("r:1", '{"a": 1}')
    assert [live.has_shown(each) for each in ('{"a": 1}', {"a": 1}, "a")] == [True, True, False]
