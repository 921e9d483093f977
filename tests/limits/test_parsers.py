"""Damaged text into the parsers: a coded error, or an answer that an independent check confirms."""

import base64
import random
import unicodedata

import pytest

from stepwell_api.auth.tokens import Authority, Tokens
from stepwell_store.db import documents
from stepwell_store.db.buffer import Buffer
from stepwell_store.files import paths
from stepwell_store.files.globs import compile_glob
from stepwell_store.protocol import clock, codec
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.read import workspaces
from tests.support import mutations
from tests.support.store import Store


def accepted(parse, usual, code):
    """Each damaged spelling that `parse` takes, with its answer."""
    rng, answers, codes = random.Random(2), [], set()
    for _ in range(3000):
        text = mutations.text(rng, usual)
        try:
            answers.append((text, parse(text)))
        except StepwellError as error:
            codes.add(error.code)
            codec.dumps(error.message)
    assert codes == {code}
    return answers


def test_an_accepted_path_is_normal_and_stays_inside():
    for _, path in accepted(paths.normalize, "src/app/a.md", "artifact.invalid_path"):
        assert paths.normalize(path) == path == unicodedata.normalize("NFC", path)
        assert not {"", ".", ".."} & set(path.split("/"))
        assert len(path) <= 1024
        assert not any(c == "\\" or unicodedata.category(c) in ("Cc", "Cs") for c in path)


def test_an_accepted_glob_matches_only_under_its_prefix():
    answers = accepted(compile_glob, "src/**/*.{md,py}", "artifact.invalid_glob")
    matching = [glob for _, glob in answers if glob.matches("src/app/a.md")]
    assert matching
    assert all("src/app/a.md".startswith(glob.prefix) for glob in matching)


def test_a_damaged_token_gives_no_rights():
    authority = Authority(Tokens("full"), lambda: "store")
    token = authority.issue("thread", clock.now() + 600 * clock.SECOND)
    answers = accepted(lambda text: authority.rights(None, text), token, "auth.required")
    assert {text for text, _ in answers} <= {token}


def test_tagged_content_is_decoded_exactly_or_refused():
    rng = random.Random(3)
    for _ in range(3000):
        data = mutations.text(rng, "QUJDREVGRw==")
        try:
            decoded = codec.decode_content({"encoding": "base64", "data": data})
        except ValueError:
            continue
        assert decoded == base64.b64decode(data, validate=True)


def test_any_document_is_stored_exactly_and_left_unchanged(tmp_path):
    rng = random.Random(4)
    usual = {"a": [None, "x" * 300, 0, {"b": None, "c": codec.tag(bytes(300))}], "d": [None, 1.5]}
    with Store(tmp_path / "db") as store:
        for owner in range(1000):
            value = mutations.document(rng, usual)
            try:
                before = documents.readable_json(value)
            except StepwellError:
                continue
            rows = Buffer(store.db)
            stored = documents.pack(rows, documents.Owner.EVENT, owner, documents.prepare(value))
            rows.flush()
            again = documents.unpack(store.db, documents.Owner.EVENT, owner, *stored)
            assert codec.dumps(again) == codec.dumps(value) == before


@pytest.mark.parametrize("seed", range(3))
def test_the_files_above_a_path_are_found_among_any_neighbours(tmp_path, seed):
    rng = random.Random(seed)

    def any_path():
        return "/".join(rng.choices(["a", "a.b", "a0", "b", "é"], k=rng.randint(2, 5)))

    files = set()
    for path in (any_path() for _ in range(60)):
        if not any(path.startswith(f"{one}/") or one.startswith(f"{path}/") for one in files):
            files.add(path)
    with Store(tmp_path / "db") as store:
        store.write(thread := store.thread(), dict.fromkeys(files, ""))
        snapshot = workspaces.of_thread(store.db, thread).snapshot
        for path in (any_path() for _ in range(500)):
            above = [version.path for version in snapshot.above(store.db, path)]
            assert above == [one for one in files if path.startswith(f"{one}/")]
