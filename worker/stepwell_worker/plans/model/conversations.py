"""Reading a run's conversation, and keeping it in the worker for the thread's next claim."""

from collections import OrderedDict

from stepwell_store.protocol import limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.messages import Conversation, ReadConversation, Seen
from stepwell_worker.plans.model.window import Window
from stepwell_worker.steps.claim import HeldClaim

_KEPT_BYTES = 64 * limits.MIB


def read_conversation(claim: HeldClaim, kept: Window | None = None) -> tuple[JsonObject, Window]:
    """The claimed run's request, and its window. Only what `kept` lacks is read."""
    run_id = claim.grant.run_id
    page = claim.ask(ReadConversation(run_id, seen=kept.seen if kept else None), Conversation)
    request, window = page.request or {}, kept if kept and page.follows_seen else Window()
    while True:
        for message in page.messages:
            window.add(message)
        if page.next_after is None:
            window.seen = Seen(page.through)
            return request, window
        page = claim.ask(ReadConversation(run_id, page.next_after), Conversation)


class Conversations:
    """The windows that this process has used last. A claim takes its own out. For fibers only."""

    def __init__(self) -> None:
        self._windows: OrderedDict[str, tuple[Window, int]] = OrderedDict()
        self._size = 0

    def take(self, claim: HeldClaim) -> Window | None:
        return self._remove(_key(claim))

    def keep(self, claim: HeldClaim, window: Window) -> None:
        self._remove(_key(claim))
        if (size := window.memory) > _KEPT_BYTES:
            return
        self._windows[_key(claim)] = window, size
        self._size += size
        while self._size > _KEPT_BYTES:
            self._remove(next(iter(self._windows)))

    def _remove(self, key: str) -> Window | None:
        window, size = self._windows.pop(key, (None, 0))
        self._size -= size
        return window


def _key(claim: HeldClaim) -> str:
    return claim.grant.thread_id or claim.grant.run_id
