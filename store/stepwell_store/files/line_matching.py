"""Which lines two texts share, in bounded time: exact for small changes, coarser past that."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import compress, count
from operator import ne
from typing import TypeAlias

from rapidfuzz.distance import Indel

# Where a run of equal lines starts in the old text and in the new one, and its length.
Block: TypeAlias = tuple[int, int, int]

# An exact comparison takes time and memory by the product of the two lengths.
_EXACT_CELLS = 400_000_000
_WINDOW = 2000
# A window's last lines are matched blind to what follows, so the next window takes them again.
_WINDOW_TRUSTED = 1500
# After so many separate changes a text has been rewritten, and its remainder is one change.
_MAX_BLOCKS = 50_000


def shared_blocks(old_lines: list[str], new_lines: list[str]) -> list[Block]:
    """Runs of lines that are equal on both sides, in order. Only an empty one touches another."""
    numbers: dict[str, int] = {}
    old = list(map(numbers.setdefault, old_lines, count()))
    new = list(map(numbers.setdefault, new_lines, count(len(old))))
    head = _common_length(old, new)
    tail = _common_length(old[head:][::-1], new[head:][::-1])
    old_end, new_end = len(old) - tail, len(new) - tail
    middle = _middle(old[head:old_end], new[head:new_end])
    return [
        (0, 0, head),
        *((head + i, head + j, size) for i, j, size in middle),
        (old_end, new_end, tail),
    ]


def _common_length(old: list[int], new: list[int]) -> int:
    return next(compress(count(), map(ne, old, new)), min(len(old), len(new)))


def _middle(old: list[int], new: list[int]) -> list[Block]:
    if len(old) * len(new) <= _EXACT_CELLS:
        return _exact(old, new)
    anchors = _anchors(old, new)
    blocks = _joined(_between(anchors, old, new))
    if anchors and len(anchors) * _WINDOW < min(len(old), len(new)):
        # So few anchors may be lines that moved, and would then pull the rest out of step.
        return max(blocks, _joined(_windowed(old, new, 0, 0)), key=_lines_in)
    return blocks


def _joined(blocks: Iterator[Block]) -> list[Block]:
    """Adjacent blocks as one, stopping at the most that are worth finding."""
    joined: list[Block] = []
    i = j = size = 0
    for next_i, next_j, next_size in blocks:
        if next_i == i + size and next_j == j + size:
            size += next_size
            continue
        joined.append((i, j, size))
        i, j, size = next_i, next_j, next_size
        if len(joined) == _MAX_BLOCKS:
            break
    return [*joined, (i, j, size)]


def _lines_in(blocks: list[Block]) -> int:
    return sum(block[2] for block in blocks)


def _exact(old: list[int], new: list[int]) -> list[Block]:
    if set(old).isdisjoint(new):
        return []
    blocks = Indel.editops(old, new).as_matching_blocks()
    return [(block.a, block.b, block.size) for block in blocks if block.size]


def _anchors(old: list[int], new: list[int]) -> list[tuple[int, int]]:
    """The longest chain of lines that occur once on each side and keep their order."""
    old_counts, new_counts = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if new_counts[line] == 1}
    pairs = [
        (i, places[line]) for i, line in enumerate(old) if line in places and old_counts[line] == 1
    ]
    ends: list[int] = []
    ranks = []
    for _, j in pairs:
        rank = bisect_left(ends, j)
        ends[rank : rank + 1] = (j,)
        ranks.append(rank)
    chain: list[tuple[int, int]] = []
    for pair, rank in zip(reversed(pairs), reversed(ranks), strict=True):
        if rank == len(ends) - len(chain) - 1:
            chain.append(pair)
    return chain[::-1]


def _between(anchors: list[tuple[int, int]], old: list[int], new: list[int]) -> Iterator[Block]:
    i = j = 0
    for anchor_i, anchor_j in anchors:
        if anchor_i > i and anchor_j > j:
            old_gap, new_gap = old[i:anchor_i], new[j:anchor_j]
            if old_gap == new_gap:
                yield i, j, len(old_gap)
            else:
                yield from _windowed(old_gap, new_gap, i, j)
        yield anchor_i, anchor_j, 1
        i, j = anchor_i + 1, anchor_j + 1
    yield from _windowed(old[i:], new[j:], i, j)


def _windowed(old: list[int], new: list[int], old_start: int, new_start: int) -> Iterator[Block]:
    i = j = 0
    while i < len(old) and j < len(new):
        is_last = len(old) - i <= _WINDOW and len(new) - j <= _WINDOW
        trusted = _WINDOW if is_last else _WINDOW_TRUSTED
        old_step = new_step = 0
        for a, b, size in _exact(old[i : i + _WINDOW], new[j : j + _WINDOW]):
            if old_step and (a >= trusted or b >= trusted):
                break
            size = min(size, trusted - max(a, b)) if max(a, b) < trusted else size
            yield old_start + i + a, new_start + j + b, size
            old_step, new_step = a + size, b + size
        if is_last:
            return
        # Each window moves on by a good part of its length, which is what bounds the time.
        skipped = max(0, trusted // 2 - max(old_step, new_step))
        i, j = i + old_step + skipped, j + new_step + skipped
