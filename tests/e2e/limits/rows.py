"""A limit as a row: the largest input works, and the next is refused, naming the limit."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from harness import ApiError

KIB, MIB = 1 << 10, 1 << 20
LONG = 600
"""Seconds to wait for a costly call."""
PLACES = {
    "local": {"backend": "local"},
    "remote": {"scope": "session"},
    "mirror": {"workspaceMode": "mirror"},
}
costly = pytest.mark.costly


@dataclass
class Limit:
    name: str
    most: int
    words: str
    attempt: Callable
    costly: bool = False


def call(method, params):
    return lambda broker, api, n: api.call(method, **params(n))


def refusal(message, data):
    return ApiError({"code": 0, "message": message, "data": data})


def hosts(n):
    return [f"h{i}.test" for i in range(n)]


def variables(n):
    return {f"V{i}": "" for i in range(n)}


def try_each(**limits_by_place):
    """Makes the test of these rows."""
    rows = [
        pytest.param(limit, PLACES[place], id=limit.name, marks=[costly] * limit.costly)
        for place, limits in limits_by_place.items()
        for limit in limits
    ]

    @pytest.mark.parametrize(("limit", "settings"), rows)
    def test(make_broker, limit, settings):
        broker = make_broker(**settings)
        api = broker.api()
        limit.attempt(broker, api, limit.most)
        with pytest.raises(ApiError) as raised:
            limit.attempt(broker, api, limit.most + 1)
        error = raised.value
        assert error.kind in ("limit", "invalid", "config", "io", "secret", "no_match"), error
        assert error.hint and re.search(limit.words, f"{error.message} {error.hint}"), error

    return test
