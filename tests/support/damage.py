"""Hypothesis strategies that spoil a valid file."""

from hypothesis import strategies as st

_PIECES = [*(bytes([byte]) for byte in b"\"',;:\t\n[]{}&*!#-.0e\\\0\xff"), b"null", b"\\ud800"]
_PIECES += [b"1e999", b"NaN", b"<<: ", b"9" * 30, b"\xef\xbb\xbf"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


@st.composite
def damaged(draw, content):
    """Replace up to three stretches of the bytes."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.randoms(use_true_random=True)).randint(0, len(content))
        end = start + draw(st.sampled_from([0, 1, 2, 10, len(content)]))
        piece = draw(st.sampled_from(_PIECES) | st.binary(max_size=3))
        content = content[:start] + piece + content[end:]
    return content


@st.composite
def with_other_value(draw, value):
    """Replace one value, at any depth of a JSON value, with one of any type."""
    if not value or not isinstance(value, dict | list) or not draw(st.integers(0, 9)):
        return draw(VALUES)
    copy = value.copy()
    key = draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value)))))
    copy[key] = draw(with_other_value(value[key]))
    return copy
