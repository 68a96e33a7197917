"""What a pack reads once, and how large it may grow."""

from hypothesis import given
from hypothesis import strategies as st

from shotcaller.learners.lm.models.packed import pack_requests
from shotcaller.learners.lm.prompts import TokenRequest

TOKENS = st.lists(st.integers(0, 1), min_size=1, max_size=8).map(tuple)
REQUESTS = st.lists(st.builds(TokenRequest, st.integers(0, 1), TOKENS, TOKENS), min_size=1)


def test_prompts_that_were_cut_at_one_token_read_their_demonstrations_once():
    demos = tuple(range(100))
    requests = [
        TokenRequest(0, (*demos[cut:], 200 + row), (7,)) for cut in (3, 4) for row in range(5)
    ]
    assert [len(pack.tokens) for pack in pack_requests(requests, budget=20)] == [97 + 5, 96 + 5]


@given(REQUESTS, st.integers(1, 20))
def test_a_pack_exceeds_the_budget_by_at_most_one_request(requests, budget):
    packs = list(pack_requests(requests, budget))
    assert sorted(request for pack in packs for request in pack.predictors) == sorted(set(requests))
    for pack in packs:
        longest = max(len(each.context) + len(each.target) for each in pack.predictors)
        assert len(pack.tokens) < budget + longest
