"""Writes the table of errors in docs/http-api.md from the catalogue of codes."""

import re
from pathlib import Path

from stepwell_store.protocol.errors import MEANINGS, Code

PAGE = Path(__file__).parents[1] / "docs" / "http-api.md"

_HEAD = "| status | code | cause |\n|---|---|---|\n"
_RULES = "See [the rules for files](tools.md#files)."
_NO_TOKEN = "See [Without a token](access.md#without-a-token)."
_NOTES: dict[str, str] = {
    Code.ARTIFACT_INVALID_CONTENT: _RULES,
    Code.ARTIFACT_INVALID_GLOB: _RULES,
    Code.ARTIFACT_INVALID_MIME_TYPE: _RULES,
    Code.ARTIFACT_INVALID_PATH: _RULES,
    Code.ARTIFACT_PATH_CONFLICT: _RULES,
    Code.ARTIFACT_TOO_LARGE: (
        "[By default](configuration.md) those are 1 MiB for `content` and 4 GiB for an upload."
    ),
    Code.AUTH_REQUIRED: "See [Tokens](access.md#tokens).",
    Code.EVENTS_CURSOR_AHEAD: "See [the feed](events.md#the-feed).",
    Code.MODEL_NOT_CONFIGURED: "See [Model runs](models.md).",
    Code.REQUEST_FOREIGN_HOST: _NO_TOKEN,
    Code.REQUEST_FOREIGN_ORIGIN: _NO_TOKEN,
    Code.REQUEST_INVALID: "That includes an unknown key, and an integer past 64 bits.",
    Code.REQUEST_TOO_LARGE: (
        "The limits are 16 MiB and 500,000 JSON values in a body, 100 levels of nesting, 10,000 "
        "steps, 1,000 runs in a batch, 64 KiB or 256 keys of metadata, 128 KiB of `outputSchema`, "
        "and 20 attachments."
    ),
    Code.REQUEST_UNSUPPORTED_MEDIA_TYPE: _NO_TOKEN,
    Code.STEP_TOO_LARGE: "A restore may have 10,000.",
    Code.STORE_DAMAGED: "See [Broken downloads](#broken-downloads).",
    Code.STORE_UNAVAILABLE: (
        "Wait for `Retry-After` seconds, then [repeat the request](#repeating-a-request)."
    ),
    Code.THREAD_EXISTS: "Deleting a thread does not free its ID.",
}


def with_current_table(page: str) -> str:
    table = _HEAD
    for status, code in sorted((m.status, code) for code, m in MEANINGS.items() if m.status):
        cause = f"{MEANINGS[code].text} {_NOTES.get(code, '')}".strip()
        table += f"| {status} | `{code}` | {cause} |\n"
    page, count = re.subn(rf"{re.escape(_HEAD)}(\|.*\n)*", lambda _: table, page)
    if count != 1:
        raise SystemExit(f"{PAGE} must have one table that starts with:\n{_HEAD}")
    return page


if __name__ == "__main__":
    PAGE.write_text(with_current_table(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
