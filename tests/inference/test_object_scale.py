import pytest

from maskcount.inference.object_scale import correct_side


@pytest.mark.parametrize(
    ("log_zooms", "expected_side"),
    [
        ({30: 0}, 30),
        ({30: 0.3}, 34.9),
        ({30: 5}, 47),
        ({30: 0.693, 60: 0}, 60),
        ({30: 0, 60: -0.693}, 30),
        ({30: 0.07, 60: 0.18}, 53.7),
        ({30: 0, 300: -0.3}, 30),
        ({30: 0.5, 300: 0}, 300),
    ],
)
def test_side_follows_all_readings_within_the_range_of_the_probe(log_zooms, expected_side):
    assert correct_side(log_zooms) == pytest.approx(expected_side, abs=0.1)
