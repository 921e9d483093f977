import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell_store.protocol import codec

values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
    | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=12,
)


def untagged(value):
    if codec.is_tagged(value):
        return codec.untag(value)
    if isinstance(value, dict):
        return {key: untagged(item) for key, item in value.items()}
    return [untagged(item) for item in value] if isinstance(value, list) else value


@settings(derandomize=True, deadline=None)
@given(values)
def test_values_round_trip_with_bytes_at_any_depth(value):
    assert repr(untagged(codec.loads(codec.dumps(value)))) == repr(value)


def test_bytes_are_tagged_base64():
    assert codec.dumps([b"\xff\x00"]) == b'[{"encoding":"base64","data":"/wA="}]'


@pytest.mark.parametrize("data", ["/wA", "_wA=", "/w\nA=", "é"])
def test_data_that_is_not_base64_is_refused(data):
    with pytest.raises(ValueError, match="not base64"):
        codec.decode_content({"encoding": "base64", "data": data})
