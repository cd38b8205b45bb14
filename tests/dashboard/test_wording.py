"""How numbers and times are written."""

from kdrift_dashboard.wording import percent, points, time_left


def test_time_left_is_as_coarse_as_the_estimate():
    found = [time_left(seconds) for seconds in (None, 0, 12, 58, 1000, 7200)]
    assert found == ["", *(f"about {time} left" for time in ("5 s", "15 s", "1 min", "17 min", "2.0 h"))]


def test_missing_numbers_never_read_as_zero():
    assert [percent(None), points(float("nan")), points(-1e-9), points(-0.025)] == [
        "–",
        "–",
        "0.0 pp",
        "−2.5 pp",
    ]
