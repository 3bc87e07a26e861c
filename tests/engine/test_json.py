"""`tojson` has a quicker writer for its usual options, and must always equal `json.dumps`."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from chatplate.engine import compile_source

FLOATS = st.floats() | st.builds(
    lambda digits, power: digits * 10.0**power, st.floats(-10, 10), st.integers(-7, 18)
)
TEXT = st.text(st.characters() | st.sampled_from('\x7f\x1f"\\ ,:ˀ\u2028\ud800'), max_size=6)
SCALARS = st.none() | st.booleans() | st.integers() | FLOATS | TEXT
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(TEXT | SCALARS, inner),
    max_leaves=6,
)
OPTIONS = [{}, {"indent": 4}, {"separators": (",", ":")}, {"ensure_ascii": True}, {"indent": 0}]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_tojson_equals_json_dumps(options):
    arguments = ", ".join(f"{key}={value!r}" for key, value in options.items())
    program = compile_source(f"{{{{ value | tojson({arguments}) }}}}", "t")

    @settings(max_examples=200, derandomize=True, deadline=None)
    @given(VALUES)
    @example({"default": None, "limit": float("nan")})
    @example([0.0, -0.0, 0.5, 0.0001, 0.00009, 1e15, 1e16, 2**64, {}, []])
    @example([0.00013, 5.6e14, -2.5])
    def check(value):
        assert program.run({"value": value}) == json.dumps(value, **{"ensure_ascii": False, **options})

    check()
