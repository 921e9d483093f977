"""Parsing a request's query string."""

from urllib.parse import unquote_plus

from starlette.datastructures import QueryParams
from starlette.requests import Request


class Query(QueryParams):
    """Reads the same as `QueryParams`, which copies the pairs four times as it parses them."""

    def __init__(self, query_string: bytes) -> None:
        self._list = []
        for pair in query_string.decode("latin-1").split("&"):
            if pair:
                name, _, value = pair.partition("=")
                if "%" in pair or "+" in pair:
                    name, value = unquote_plus(name), unquote_plus(value)
                self._list.append((name, value))
        self._dict = dict(self._list)


class QueryRequest(Request):
    _query: Query | None = None

    @property
    def query_params(self) -> QueryParams:
        if self._query is None:
            self._query = Query(self.scope["query_string"])
        return self._query
