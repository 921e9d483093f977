import pytest

from stepwell.config.settings import ProjectSettings, load_settings
from stepwell_store.protocol.errors import StepwellError

FULL = """\
tools = ["tools", "acme.billing"]

[artifacts]
access = "read-only"
max_write_bytes = 8388608
extra_tools = ["move_file"]

[runs]
lease_seconds = 2

[api]
cors_origins = ["https://app.example.com"]

[model]
provider = "anthropic"
name = "small"
"""


def load(folder, content, name="stepwell.toml"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_settings(folder)


def test_a_project_without_the_file_has_the_defaults(tmp_path):
    assert load_settings(tmp_path).model_dump() == {
        "tools": None,
        "artifacts": {
            "access": "read-write",
            "max_write_bytes": 1048576,
            "max_file_bytes": 2**32,
            "extra_tools": [],
        },
        "runs": {"lease_seconds": 10},
        "events": {"stream_bytes": 64 * 2**20},
        "api": {"cors_origins": []},
        "approvals": {"paths": [], "timeout_seconds": None},
        "tenants": {"max_running": None},
        "retention": {"idle": None},
        "storage": None,
        "model": None,
        "models": {},
    }


@pytest.mark.parametrize(
    "content",
    [
        FULL,
        "\ufeff" + FULL.replace("\n", "\r\n"),
        FULL.replace("read-only", " Read-Only ").replace('"tools"', '"tools "'),
        FULL.replace("https://app.example.com", "HTTPS://App.Example.com:443/"),
    ],
    ids=["clean", "notepad", "case-and-spaces", "pasted-origin"],
)
def test_every_key_is_read_however_the_file_was_saved(tmp_path, content):
    assert load(tmp_path, content).model_dump(exclude_defaults=True) == {
        "tools": ["tools", "acme.billing"],
        "artifacts": {
            "access": "read-only",
            "max_write_bytes": 8388608,
            "extra_tools": ["move_file"],
        },
        "runs": {"lease_seconds": 2},
        "api": {"cors_origins": ["https://app.example.com"]},
        "model": {"provider": "anthropic", "name": "small"},
    }


def test_the_file_is_found_in_any_letter_case(tmp_path):
    assert load(tmp_path, "tools = []", "Stepwell.TOML") == ProjectSettings(tools=[])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('[artifacts]\nacess = "off"', "'artifacts.acess'. Did you mean 'artifacts.access'?"),
        ("[artifacts]\nmaxWriteBytes = 1", "Did you mean 'artifacts.max_write_bytes'?"),
        ("[Runs]", "'Runs'. Did you mean 'runs'?"),
        ("lease_seconds = 5", "Did you mean 'runs.lease_seconds'?"),
        ('[runs]\ntools = ["a"]', "above the first [table]"),
        ("[runs]\nzebra = 1", "use one of: lease_seconds."),
        ('[artifacts]\naccess = "all"', "'artifacts.access': it must be 'read-write'"),
        ("[artifacts]\nmax_write_bytes = 8388609", "8388608"),
        ("[artifacts]\nmax_write_bytes = true", "'artifacts.max_write_bytes'"),
        ('[artifacts]\nextra_tools = ["rm"]', "'artifacts.extra_tools[0]'"),
        ("[runs]\nlease_seconds = 0", "'runs.lease_seconds'"),
        ("[runs]\nlease_seconds = nan", "'runs.lease_seconds'"),
        ('tools = "tools"', "'tools': it must be a valid list"),
        ('tools = ["tools.py"]', "not a module's name"),
        ('artifacts = "off"', "must be a table"),
        ('[api]\ncors_origins = ["https://example.com/app"]', "no path"),
        ('[retention]\nidle = "6M"', "'retention.idle': it must be a number and s, m, h, d or w"),
        ('[retention]\nidle = "0d"', "'retention.idle'"),
        ("[retention]\nidle = 30", 'such as "30d"'),
        ("[model]", "'model.name' is missing"),
        ("\n[runs", "not valid TOML"),
        ("tools = []".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_fault_is_refused_by_name(tmp_path, content, words):
    with pytest.raises(StepwellError) as refusal:
        load(tmp_path, content)
    assert refusal.value.code == "config.invalid"
    assert "stepwell.toml" in refusal.value.message
    assert words in refusal.value.message


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('[model]\nname = "m"\nrate = "5 per second"\n', 3),
        ('\ufeff[model]\r\nname = "m"\r\n\r\n# rate\r\nrate = 5', 5),
        ('[models.a]\nname = "m"\nrate = "5/s"\n[models."b.c"]\nrate = "0/s"\nname = "m"', 5),
        ('[model]\ninstructions = """\nrate = "x"\n"""\nrate = "5/d"\nname = "m"', 5),
        ('\nmodel = { name = "m", rate = "" }\n\n', 2),
        ('\ntools = [\n  "a",\n  "b.py",\n]\n', 2),
        ("[runs]\n\n[model]\nconcurrency = 1\n", 3),
        ("zebra = 1", 1),
    ],
)
def test_a_fault_is_given_its_line(tmp_path, content, line):
    with pytest.raises(StepwellError) as refusal:
        load(tmp_path, content)
    assert refusal.value.message.startswith(f"{tmp_path / 'stepwell.toml'}:{line}: ")


def test_the_idle_time_is_read_as_an_age(tmp_path):
    assert load(tmp_path, '[retention]\nidle = " 30 D"').retention.idle_seconds == 30 * 86_400


def test_a_missing_project_is_refused(tmp_path):
    with pytest.raises(StepwellError, match="absent is not a folder"):
        load_settings(tmp_path / "absent")


def test_an_unreadable_file_is_not_taken_for_a_missing_one(tmp_path):
    (tmp_path / "stepwell.toml").symlink_to(tmp_path / "gone")
    with pytest.raises(StepwellError, match="cannot be read"):
        load_settings(tmp_path)
