"""`client.events`."""

from collections.abc import Iterable

from stepwell.client import exchanges
from stepwell.client.drivers import Driver, RequestGroup, iterate
from stepwell.client.operations import Emit, Items
from stepwell_store.protocol.resources import Event


class Events(RequestGroup[Driver]):
    @iterate
    def list(
        self,
        *,
        after: int = 0,
        types: Iterable[str] | None = None,
        thread_id: str | None = None,
        content: bool = True,
        tenant: str | None = None,
    ) -> Items[Event]:
        """The events of all runs past the position `after`, in order, until none is left."""
        query = _filter(types, thread_id, tenant, content)
        while True:
            page = yield from exchanges.get(self._server, "/v1/events", query | {"after": after})
            if not page["events"]:
                return
            for event in page["events"]:
                yield Emit(Event.from_json(event))
            after = page["nextAfter"]

    @iterate
    def follow(
        self,
        *,
        after: exchanges.Cursor = 0,
        types: Iterable[str] | None = None,
        thread_id: str | None = None,
        content: bool = True,
        tenant: str | None = None,
    ) -> Items[Event]:
        """As `list`, and then each new event as it is committed. It never ends by itself.

        `after="latest"` skips all that has happened when the iteration starts.
        """
        query = _filter(types, thread_id, tenant, content)
        return exchanges.follow(self._server, "/v1/events/stream", query, after)


def _filter(
    types: Iterable[str] | None, thread_id: str | None, tenant: str | None, content: bool
) -> dict[str, object]:
    names = types if types is None or isinstance(types, str) else ",".join(types)
    return {"types": names, "threadId": thread_id, "tenant": tenant, "content": content}
