import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell_store.files.globs import compile_glob
from stepwell_store.protocol.errors import StepwellError

PATHS = [".cfg/a.md", "b.md", "B.MD", "src/a.py", "src/x/é.py", "[id].tsx", "{1..3}", "{{x}}/a"]


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("**/*.md", [".cfg/a.md", "b.md"]),
        ("*.md", ["b.md"]),
        ("./*.md", ["b.md"]),
        ("src", []),
        ("src/**", ["src/a.py", "src/x/é.py"]),
        ("src/**/?.py", ["src/a.py", "src/x/é.py"]),
        ("src\\x\\e\u0301.py", ["src/x/é.py"]),
        ("**.md", [".cfg/a.md", "b.md"]),
        ("{b.md,src/{a,b}.py}", ["b.md", "src/a.py"]),
        ("{,.cfg/}?.md", [".cfg/a.md", "b.md"]),
        ("[id].tsx", ["[id].tsx"]),
        ("[ab].md", []),
        ("{1..3}", ["{1..3}"]),
        ("{{x}}/*", ["{{x}}/a"]),
    ],
)
def test_what_a_glob_matches(glob, expected):
    assert list(filter(compile_glob(glob).matches, PATHS)) == expected


@pytest.mark.parametrize("glob", [None, "", "**", "**/*"])
def test_globs_that_match_everything_say_so(glob):
    assert compile_glob(glob).matches_all
    assert all(map(compile_glob(glob).matches, PATHS))


@pytest.mark.parametrize(
    ("glob", "prefix"), [("src/**", "src/"), ("a/{bc,bd}/*", "a/b"), ("*", ""), ("a.md", "a.md")]
)
def test_the_prefix_is_the_literal_start(glob, prefix):
    assert (compile_glob(glob).prefix, compile_glob(glob).matches_all) == (prefix, False)


@pytest.mark.parametrize(
    "glob",
    ["{a,b", "a,b}", "{a,b}" * 40, "{" * 900 + "}" * 900, "x" * 5000, "\ud83e", 5],
    ids=lambda glob: ascii(glob)[:12],
)
def test_a_malformed_or_explosive_glob_is_refused_quietly(glob, capfd):
    with pytest.raises(StepwellError, match=r"artifact\.invalid_glob"):
        compile_glob(glob)
    assert capfd.readouterr().err == ""


def test_many_stars_do_not_backtrack():
    assert not compile_glob("*a" * 200 + "b").matches("a" * 1024)


def naive(glob, path, at_segment_start=True):
    if not glob:
        return not path
    rest = glob.lstrip("*")
    stars = len(glob) - len(rest)
    cuts = range(len(path) + 1)
    if stars > 1 and at_segment_start and rest.startswith("/"):
        return any(naive(rest[1:], path[i:]) for i in cuts if i == 0 or path[i - 1] == "/")
    if stars:
        return any(naive(rest, path[i:], False) for i in cuts if stars > 1 or "/" not in path[:i])
    same = path[:1] not in ("", "/") if glob[0] == "?" else path[:1] == glob[0]
    return same and naive(glob[1:], path[1:], glob[0] == "/")


pieces = st.lists(st.sampled_from(["a", "é", "[", "/", "*", "**", "**/", "?"]), max_size=3)
texts = pieces.map("".join)
paths = st.lists(st.text("aé[", min_size=1, max_size=2), min_size=1, max_size=3).map("/".join)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(texts, st.lists(texts, min_size=2, max_size=3), texts, st.lists(paths, min_size=5))
def test_globs_agree_with_a_naive_matcher(head, choices, tail, candidates):
    braced = compile_glob(f"{head}{{{','.join(choices)}}}{tail}")
    plain = f"{head}{tail}" or "a"
    for path in candidates:
        assert braced.matches(path) == any(naive(head + each + tail, path) for each in choices)
        assert compile_glob(plain).matches(path) == naive(plain, path)
