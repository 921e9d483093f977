"""Seeded damage: to text, to bytes and to JSON."""

import copy

PIECES = [
    *"/\\.*?{},[]%+=&#:;'\" \t\r\n\0\x7f\x85\u2028\ufeffaZ09-_é²٣😀",
    *("..", "**", "**/", "{a,b}", "e\u0301", "C:", "%00", "%ff", "\ud83e", "a/" * 600, "9" * 30),
]
NUMBERS = [0, -1, 1, 2, 1001, 2**31, 2**62 - 1, 2**62, 2**63, 2**64 - 1, -(2**63), 0.5, 1e308]


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def text(rng, usual=""):
    """`usual` with a few pieces put in or over it."""
    for _ in range(rng.randint(1, 4)):
        at = rng.randint(0, len(usual))
        usual = usual[:at] + rng.choice(PIECES) + usual[at + rng.choice((0, 0, 1, 9)) :]
    return usual


def raw(rng, data):
    at = rng.randrange(len(data) + 1)
    rest = rng.choice((b"", data[at:], data[at + 1 :], data[rng.randrange(len(data) + 1) :]))
    return data[:at] + rng.randbytes(rng.randint(0, 3)) + rest


def value(rng, usual=None):
    return rng.choice(
        [
            *(None, True, "", [], {}, [None], {"": usual}, [usual], "x" * 300),
            *(rng.choice(NUMBERS), rng.choice(NUMBERS), nested(rng.choice((90, 101, 251, 253)))),
            *[text(rng, usual if isinstance(usual, str) else "")] * 4,
            {"encoding": "base64", "data": text(rng, "QUJD" * rng.choice((1, 80)))},
        ]
    )


def document(rng, usual):
    """A copy of `usual` with one value replaced, removed or added, at any depth."""
    root = [copy.deepcopy(usual)]
    holder, key = rng.choice(list(_places(root)))
    chance = rng.random()
    if chance < 0.15 and holder is not root:
        del holder[key]
    elif chance < 0.25 and isinstance(holder, dict):
        holder[text(rng, key)] = value(rng)
    else:
        holder[key] = value(rng, holder[key])
    return root[0]


def _places(holder):
    for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(item, dict | list):
            yield from _places(item)
