import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

import pytest

from maskcount.annotation.proposal import Match
from maskcount.annotation.serialization import decode_value, encode_value
from maskcount.annotation.sizes import ScaleLine


@dataclass(frozen=True)
class Settings:
    match: Match | None = None
    lines: Mapping[str, ScaleLine] = field(default_factory=dict)
    visits: tuple[date, ...] = ()
    plant_count: int = 0


def test_nested_value_survives_json():
    value = Settings(Match.KIND, {"é": ScaleLine((0, 0), (3, 4.5), 10)}, (date(2026, 7, 1),), 3)
    assert decode_value(Settings, json.loads(json.dumps(encode_value(value))), "settings") == value


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"match": "size"}, "`settings.match` is 'size'; expected one of 'kind', 'appearance'"),
        ({"plant_count": True}, "`settings.plant_count` is True; expected an integer"),
        ({"plant_count": 2.5}, "expected an integer"),
        ({"visits": ["July"]}, r"`settings.visits\[0\]` is 'July'"),
        ({"lines": {"a": {"start": [0, 0]}}}, "`settings.lines.a` is .* expected an object with the keys"),
        ({"lines": {"a": {"start": [0], "end": [1, 1], "length": 1}}}, "a list of 2 values"),
        ({"lines": {"a": {"start": [0, 0], "end": [1, 1], "length": float("nan")}}}, "a finite number"),
        ({"lines": {"a": {"start": [0, 0], "end": [0, 0], "length": 1}}}, "`settings.lines.a`: .* distinct"),
    ],
)
def test_invalid_value_is_named(document, message):
    with pytest.raises(ValueError, match=message):
        decode_value(Settings, document, "settings")
