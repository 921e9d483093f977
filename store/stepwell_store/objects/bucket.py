"""Requests to an S3-compatible store. Each is bounded in time, and no error quotes a key."""

import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from stepwell_store.protocol.errors import Code, StepwellError

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import S3Store

log = logging.getLogger("stepwell.storage")

Item = TypeVar("Item")
Result = TypeVar("Result")

_REQUEST_SECONDS = 10
_THREADS = 16
_PROBE_SECONDS = 1
_CHECK_SECONDS = 5
_PATIENCE_SECONDS = 15
_FORGET_SECONDS = 120
_VARIABLES = "access_key_id", "secret_access_key", "session_token", "region", "default_region"
_ENDPOINTS = "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"
_STATUS = re.compile(r"status code: (\d{3})")
_S3_CODE = re.compile(r"<Code>([A-Za-z.]{1,64})</Code>")


class Unavailable(StepwellError):
    """`status` is the store's HTTP answer, if it gave one."""

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(Code.STORAGE_UNAVAILABLE, f"The object store {cause}. Try again soon.")
        self.cause = cause
        self.status = status
        self.since = time.monotonic()
        """When such requests began to fail."""

    def again(self) -> "Unavailable":
        """The same, with no traceback."""
        copy = Unavailable(self.cause, self.status)
        copy.since = self.since
        return copy


class Bucket:
    """One for each process, for any thread. Its methods raise `Unavailable`.

    Once a request has gone unanswered, callers are turned away until a probe gets through. So a
    store that hangs holds up one thread, and not everybody who needs it.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        self._endpoint = "Amazon's"
        """For the log alone, since errors also reach clients."""
        self._threads = ThreadPoolExecutor(_THREADS, "stepwell-objects")
        self._prober = ThreadPoolExecutor(1, "stepwell-objects-probe")
        self._lock = threading.Lock()
        self._silence: Unavailable | None = None
        self._probe: tuple[Future[object], float] | None = None
        self._failing: dict[bool, tuple[float, float]] = {}
        """The first and last failure of writes, and of reads. A full store refuses only one."""

    def check(self) -> None:
        """Raise `config.invalid` if the settings are wrong. A store that is away is only logged."""
        name = f"checks/{os.urandom(8).hex()}"

        def use() -> None:
            next(self.listing("checks"), None)  # First, since a write may create the bucket.
            self.put(name, b"")
            self.delete([name])

        _ = self._store
        try:
            self._threads.submit(use).result(_CHECK_SECONDS)
        except TimeoutError:
            self._note(
                Unavailable(f"at {self.url} did not answer within {_CHECK_SECONDS} s"), False
            )
        except Unavailable as error:
            if error.status and error.status < 500 and error.status not in (408, 429):
                raise _invalid(
                    f"The object store {error.cause}. Check that the bucket exists, and that the "
                    "AWS_* variables have its endpoint, its region and a key that may list, read, "
                    "write and delete there."
                ) from None
            self._note(error, False)

    def each(
        self, request: Callable[[Item], Result], items: Iterable[Item], *, writes: bool = False
    ) -> list[Result]:
        """`request` of every item, several at once. It uses the methods for single requests."""

        def one(item: Item) -> Result:
            if silence := self._silence:  # It began while this waited for a thread.
                raise silence.again()
            try:
                return request(item)
            except Unavailable as error:
                self._note(error, writes)
                raise

        if (silence := self._silence) and not self.answers():
            raise silence.again()
        jobs = [self._threads.submit(one, item) for item in items]
        try:
            results = [job.result() for job in jobs]
        finally:
            for job in jobs:
                job.cancel()
        if self._failing.pop(writes, None) and True not in self._failing:
            log.info("storage.available")
        return results

    def patiently(self, call: Callable[[], Result]) -> Result:
        """Repeat it through a short outage. In one that has lasted, it gives up at once."""
        pause, began = 0.25, time.monotonic()
        while True:
            try:
                return call()
            except Unavailable as error:
                if time.monotonic() - min(error.since, began) > _PATIENCE_SECONDS:
                    raise
            time.sleep(pause)
            pause = min(pause * 2, 2)

    def answers(self) -> bool:
        """Whether it does so within a second. Callers share one request."""
        with self._lock:
            if self._probe is None or self._probe[0].done():
                probe: Future[object] = self._prober.submit(self._ping)
                self._probe = probe, time.monotonic() + _PROBE_SECONDS
            probe, end = self._probe
        done, _ = wait([probe], max(end - time.monotonic(), 0))
        return bool(done) and probe.exception() is None

    # Single requests, on the caller's thread.

    def put(self, name: str, data: bytes | memoryview) -> None:
        with self._errors():
            self._store.put(name, bytes(data), use_multipart=False)

    def get(self, name: str, most: int) -> bytes | None:
        """None if it is missing. Of one that has over `most` bytes, nothing is read."""
        with self._errors(may_be_missing=True):
            found = self._store.get(name)
            return bytes(found.bytes()) if found.meta["size"] <= most else b""
        return None

    def size_of(self, name: str) -> int | None:
        with self._errors(may_be_missing=True):
            return self._store.head(name)["size"]
        return None

    def delete(self, names: list[str]) -> None:
        """A name that is missing counts as deleted."""
        with self._errors(may_be_missing=len(names) == 1):
            self._store.delete(names)

    def listing(self, folder: str) -> Iterator[list["ObjectMeta"]]:
        with self._errors():
            yield from map(list, self._store.list(folder, chunk_size=1000))

    def _ping(self) -> None:
        """A listing, since S3 may refuse to say that an object is missing."""
        try:
            next(self.listing("checks"), None)
        except Unavailable as error:
            if error.status:  # Callers now meet the refusal itself, and can name it.
                self._silence = None
            raise
        self._silence = None

    def _note(self, error: Unavailable, writes: bool) -> None:
        with self._lock:
            now = error.since
            first, last = self._failing.get(writes, (now, now))
            if writes not in self._failing or now - last > _FORGET_SECONDS:
                first = now
                fields = {"error": f"The object store {error.cause}", "endpoint": self._endpoint}
                log.warning("storage.unavailable", extra={"fields": fields})
            error.since, self._failing[writes] = first, (first, now)
            if error.status is None:
                self._silence = error.again()

    @contextmanager
    def _errors(self, may_be_missing: bool = False) -> Iterator[None]:
        """Only the status and code are passed on: S3's own text may have the key and the token."""
        store = self._store
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, OSError) as error:
            text = str(error)
            status, code = _STATUS.search(text), _S3_CODE.search(text)
            is_missing = isinstance(error, FileNotFoundError) and "NoSuchBucket" not in text
            if is_missing and may_be_missing:
                return
            where = f"at {self.url}"
            if "/latest/api/token" in text and "access_key_id" not in store.config:
                cause = f"{where} has no key: AWS_ACCESS_KEY_ID is unset, and this host has no role"
                raise Unavailable(cause, 401) from None
            if status:
                named = f"{status[1]} {code[1]}" if code else status[1]
                raise Unavailable(f"{where} answered {named}", int(status[1])) from None
            if "redirect" in text.lower():
                raise Unavailable(f"{where} is in another region", 301) from None
            if "InvalidCertificate" in text:
                raise Unavailable(f"{where} has a certificate that is not trusted", 495) from None
            if "kind: Timeout" in text or "TimedOut" in text:
                raise Unavailable(f"{where} did not answer in time") from None
            raise Unavailable(f"{where} cannot be reached") from None

    @cached_property
    def _store(self) -> "S3Store":
        try:
            from obstore.exceptions import BaseError
            from obstore.store import S3Store
        except ImportError:
            raise _invalid(
                "[storage] needs obstore. Install Stepwell with its `s3` extra: "
                'in its clone, pip install ".[s3]".'
            ) from None
        bucket, _, prefix = self.url.removeprefix("s3://").partition("/")
        config = _environment()
        self._endpoint = config.get("endpoint", self._endpoint)
        try:
            return S3Store(
                bucket,
                prefix=prefix or None,
                client_options={
                    "timeout": timedelta(seconds=_REQUEST_SECONDS),
                    "allow_http": config.get("endpoint", "").startswith("http://"),
                },
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=2)},
                **config,
            )
        except (BaseError, ValueError) as error:
            missing = re.search(r"Missing (AccessKeyId|SecretAccessKey)", str(error))
            cause = missing[0] if missing else "one has a value that obstore refuses"
            raise _invalid(f"The AWS_* variables cannot be used: {cause}.") from None


def _environment() -> dict[str, Any]:
    """What obstore would read by itself, but trimmed and checked: a line break makes it panic."""
    config = {}
    for name in _VARIABLES:
        variable = f"AWS_{name.upper()}"
        if value := os.environ.get(variable, "").strip():
            if not re.fullmatch(r"[\w.-]+" if "region" in name else r"[ -~]+", value, re.ASCII):
                raise _invalid(f"{variable} has a character that it cannot have.")
            config[name] = value
    for variable in _ENDPOINTS:
        if value := os.environ.get(variable, "").strip():
            if not re.fullmatch(r"(?i)https?://([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?[\w./-]*", value):
                raise _invalid(f"{variable} must be a URL such as https://host:9000, with no key.")
            endpoint = urlsplit(value).geturl()
            return config | {"endpoint": endpoint, "aws_endpoint_url_s3": endpoint}
    return config


def _invalid(message: str) -> StepwellError:
    return StepwellError(Code.CONFIG_INVALID, message)
