import pytest

from stepwell.config.options import Options
from stepwell_store.protocol.errors import StepwellError


def test_paths_are_fixed_when_the_options_are_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    default, chosen = Options(project="app"), Options(project="app", db="other.db")
    monkeypatch.chdir("/")
    assert default.database == tmp_path / "app/.stepwell/stepwell.db"
    assert chosen.database == tmp_path / "other.db"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("namespace", ""),
        ("namespace", "a:b"),
        ("namespace", "a*"),
        ("namespace", "a\n"),
        ("host", ""),
        ("port", 65536),
        ("concurrency", 0),
        ("pool", "gevent"),
        ("queues", ()),
        ("queues", ("a b",)),
        ("grace", -1),
        ("grace", float("nan")),
    ],
)
def test_a_bad_option_is_refused_by_name(name, value):
    with pytest.raises(StepwellError, match=f"config.invalid: --{name} "):
        Options(**{name: value})


@pytest.mark.parametrize(
    "broker",
    [
        "amqp://me:sesame@localhost",
        "me:sesame@localhost:6379",
        "redis://me:sesame",
        "redis://me:sesame@",
        "redis://me:1/sesame@localhost",
        "redis://me:1?sesame@localhost",
        "redis://me:1#sesame@localhost",
        "redis://me:sesame@localhost/zero",
    ],
)
def test_a_bad_broker_is_refused_without_its_password(broker):
    with pytest.raises(StepwellError, match="--broker") as refusal:
        Options(broker=broker)
    assert "sesame" not in str(refusal.value)
    assert refusal.value.__context__ is None


@pytest.mark.parametrize(
    "broker", ["rediss://me:sesame@localhost:7/2", "rediss://localhost:7/2?password=sesame"]
)
def test_the_password_is_kept_and_never_shown(broker):
    options = Options(broker=f" {broker.replace('rediss', 'REDISS')}\r")
    assert options.broker == broker
    assert options.broker_label == "rediss://localhost:7/2"
    assert "sesame" not in repr(options)
