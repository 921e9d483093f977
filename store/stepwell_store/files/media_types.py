"""Media types. The tables are our own, so that a file gets the same type on every host."""

import re
from functools import lru_cache

from stepwell_store.protocol.errors import Code, StepwellError, quoted

_MAX_CHARACTERS = 255
_NAME = r"[A-Za-z0-9][A-Za-z0-9!#$&^_.+-]*"
_TOKEN = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"
_QUOTED = r'"(?:[ !#-\[\]-~]|\\[ -~])*"'
# Printable ASCII throughout, so that whatever passes can be sent as a header as it is.
_WELL_FORMED = re.compile(rf"{_NAME}/{_NAME}(?: *; *{_TOKEN}=(?:{_TOKEN}|{_QUOTED}))*(?: *;)?")

_TEXTUAL_SUFFIXES = ("+json", "+xml", "+yaml", "+toml")
_TEXTUAL_APPLICATIONS = frozenset(
    f"application/{subtype}"
    for subtype in ("json", "jsonl", "x-ndjson", "xml", "yaml", "x-yaml", "toml", "x-toml")
)

_OFFICE = "application/vnd.openxmlformats-officedocument"
_EXTENSIONS = {
    "text/plain": "txt text log ini cfg conf env properties",
    "text/markdown": "md markdown mdx",
    "text/csv": "csv",
    "text/tab-separated-values": "tsv",
    "text/html": "html htm",
    "text/css": "css",
    "text/calendar": "ics",
    "text/vtt": "vtt",
    "text/javascript": "js mjs cjs jsx",
    "text/typescript": "ts tsx mts cts",
    "text/x-c": "c h",
    "text/x-c++": "cc cpp cxx hpp",
    "text/x-csharp": "cs",
    "text/x-diff": "diff patch",
    "text/x-go": "go",
    "text/x-java": "java",
    "text/x-kotlin": "kt",
    "text/x-php": "php",
    "text/x-python": "py pyi",
    "text/x-rst": "rst",
    "text/x-ruby": "rb",
    "text/x-rust": "rs",
    "text/x-scss": "scss",
    "text/x-shellscript": "sh bash zsh",
    "text/x-sql": "sql",
    "text/x-swift": "swift",
    "text/x-tex": "tex",
    "application/json": "json",
    "application/geo+json": "geojson",
    "application/ld+json": "jsonld",
    "application/x-ipynb+json": "ipynb",
    "application/x-ndjson": "jsonl ndjson",
    "application/toml": "toml",
    "application/xhtml+xml": "xhtml",
    "application/xml": "xml xsd xsl",
    "application/yaml": "yaml yml",
    "image/svg+xml": "svg",
    "image/avif": "avif",
    "image/bmp": "bmp",
    "image/gif": "gif",
    "image/jpeg": "jpg jpeg",
    "image/png": "png",
    "image/tiff": "tif tiff",
    "image/vnd.microsoft.icon": "ico",
    "image/webp": "webp",
    "audio/flac": "flac",
    "audio/mp4": "m4a",
    "audio/mpeg": "mp3",
    "audio/ogg": "ogg",
    "audio/wav": "wav",
    "video/mp4": "mp4",
    "video/quicktime": "mov",
    "video/webm": "webm",
    "font/otf": "otf",
    "font/ttf": "ttf",
    "font/woff": "woff",
    "font/woff2": "woff2",
    "application/epub+zip": "epub",
    "application/gzip": "gz tgz",
    "application/pdf": "pdf",
    "application/vnd.apache.parquet": "parquet",
    "application/vnd.sqlite3": "sqlite sqlite3",
    "application/wasm": "wasm",
    "application/x-tar": "tar",
    "application/zip": "zip",
    f"{_OFFICE}.presentationml.presentation": "pptx",
    f"{_OFFICE}.spreadsheetml.sheet": "xlsx",
    f"{_OFFICE}.wordprocessingml.document": "docx",
}
_BY_EXTENSION = {
    extension: mime_type for mime_type, names in _EXTENSIONS.items() for extension in names.split()
}


@lru_cache(maxsize=512)
def is_textual(mime_type: str) -> bool:
    """Whether the type stands for text, whatever its case or parameters."""
    essence = mime_type.partition(";")[0].strip().lower()
    return (
        essence.startswith("text/")
        or essence in _TEXTUAL_APPLICATIONS
        or essence.endswith(_TEXTUAL_SUFFIXES)
    )


def checked(mime_type: object) -> str:
    """`mime_type` without its outer spaces, if it is well formed."""
    if isinstance(mime_type, str):
        stripped = mime_type.strip(" \t")
        if len(stripped) <= _MAX_CHARACTERS and _WELL_FORMED.fullmatch(stripped):
            return stripped
    shown = quoted(mime_type) if isinstance(mime_type, str) else type(mime_type).__name__
    raise StepwellError(
        Code.ARTIFACT_INVALID_MIME_TYPE,
        f"{shown} is not a media type. Give one such as 'text/csv' or 'image/png', in at most "
        f"{_MAX_CHARACTERS} ASCII characters, or leave it out to go by the file's extension.",
    )


def inferred(path: str, is_str: bool) -> str:
    """The type that the extension stands for. For a `str` it is always a textual one."""
    _, dot, extension = path.rpartition(".")
    known = _BY_EXTENSION.get(extension.lower()) if dot else None
    if is_str:
        return known if known and is_textual(known) else "text/plain"
    return known or "application/octet-stream"
