import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from growvec import GrowvecError
from growvec.corpus import segments, token_lists

TOKENS = st.sampled_from(["a", "", "\n", "é b", "longer than eight bytes", "\0", "a\0b", 7])


def test_token_lists_are_not_normalized(read_lines):
    lines = [("New York", "", "a\nb", "7"), np.array([7, -1]), iter([np.str_("É")])]
    assert read_lines(lines) == [["New York", "", "a\nb", "7"], [7, -1], ["É"]]


@given(st.lists(st.lists(TOKENS, max_size=3), max_size=12), st.integers(1, 9))
def test_token_lists_round_trip_with_mixed_types(read_lines, lines, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(token_lists, "_BATCH_TOKENS", 2)
        patch.setattr(token_lists, "SEGMENT_TOKENS", size)
        patch.setattr(segments, "_MAX_VOCABULARY_SIZE", 2)
        assert read_lines(lines) == [line for line in lines if line]


def test_token_lists_allow_generator_that_reuses_list(read_lines):
    def generate_lines():
        line = ["a", "?"]
        for line[1] in "bc":
            yield line

    assert read_lines(generate_lines()) == [["a", "b"], ["a", "c"]]


@pytest.mark.parametrize("token", [1.0, True, np.True_, np.float32(1)])
def test_token_equal_to_integer_is_rejected(read_lines, token):
    with pytest.raises(GrowvecError, match="tokens are strings or integers"):
        read_lines([[1, token]])
    assert read_lines([[1, np.int8(1), np.str_("a")]]) == [[1, 1, "a"]]
