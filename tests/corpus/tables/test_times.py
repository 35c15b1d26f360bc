import pytest

from growvec import GrowvecError

from event_logs import ORDERED_EVENT_OPTIONS, TIMES, make_reversed_log


@pytest.fixture
def assert_ascending(read_content):
    def check_order(times, **options):
        content = make_reversed_log(times)
        lines = read_content("log.csv", content, **ORDERED_EVENT_OPTIONS, **options)
        assert lines == [[str(index) for index in range(len(times))]]

    return check_order


@pytest.mark.parametrize(
    "format",
    [
        "%Y-%m-%dT%H:%M:%S.%f",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M",
        "%d %b %Y %H:%M",
        "%b %d, %Y %I:%M:%S %p",
    ],
)
def test_order_by_parses_common_time_formats(read_content, format):
    times = [time.strftime(format) for time in TIMES]
    assert read_content("log.csv", make_reversed_log(times), **ORDERED_EVENT_OPTIONS) == [
        ["0", "1", "2"]
    ]


@pytest.mark.parametrize(
    "times",
    [
        ["9", "10"],
        ["9.5", "1e3"],
        ["9,5", "10,25"],
        ["999", "1,000,000"],
        ["9:30", "10:00"],
        ["2024-01-01T10:00+05:00", "2024-01-01T06:00Z"],
        ["02.01.2024", "01.02.2024"],
        ["31.12.23", "01.01.24"],
        ["31.12.23 10:00", "1.1.24 9:00"],
        ["2024.01.31", "2024.02.01"],
        ["1700000000000000001", "1700000000000000002"],
    ],
)
def test_order_by_compares_values_not_strings(read_content, times):
    assert read_content("log.csv", make_reversed_log(times), **ORDERED_EVENT_OPTIONS) == [
        ["0", "1"]
    ]


@pytest.mark.parametrize(
    "times",
    [
        ["31.12.99", "01.01.00"],
        ["12/31/99 11:59 PM", "1/1/00 12:00 AM", "1/1/00 1:00 am", "1/1/00 12:00\u202fPM"],
        ["31.12.2022", "01.01.23", "02.01.2023"],
        ["30 September 2024", "1 Oct 2024 9:00:00.25", "1 OCT 2024 9:00:00.5"],
        ["20240101T050001+0500", "20240101T000002Z", "20240101T0001Z"],
        ["20231231T235959.5", "20240101T000000"],
        ["0.500", "1.000", "998"],
        ["1,234", "1,235", "12,000"],
        ["998,5", "1.000,25"],
        ["998.5", "1,000.25"],
        ["99999999999999999998", "99999999999999999999"],
        ["1700000000.000000001", "1700000000.000000002"],
    ],
)
def test_order_by_sorts_unambiguous_times(assert_ascending, times):
    assert_ascending(times)


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (["998", "999", "1.000", "1.001"], {"decimal": ","}, "--decimal"),
        (["1.000", "1.001", "998"], {"decimal": "."}, "--decimal"),
        (["998", "1,000"], {"decimal": "."}, "--decimal"),
        (["02/01/2024", "01/02/2024"], {"time_format": "%d/%m/%Y"}, "--time-format"),
        (["01/02/2024", "02/01/2024"], {"time_format": "%m/%d/%Y"}, "--time-format"),
        (["01.01.69", "01.01.68"], {"time_format": "%d.%m.%y"}, "century"),
        (["10h +0500", "06h +0000"], {"time_format": "%Hh %z"}, "--time-format"),
    ],
)
def test_order_by_ambiguous_times_requires_option(assert_ascending, times, options, message):
    with pytest.raises(GrowvecError, match=message):
        assert_ascending(times)
    assert_ascending(times, **options)


@pytest.mark.parametrize("time", ["32.01.2024", "01.13.2024", "1.1.2024 13:00 PM", "10:00", "x"])
def test_order_by_names_invalid_time(assert_ascending, time):
    for options in {}, {"time_format": "%d.%m.%Y"}:
        with pytest.raises(GrowvecError, match=r"'time'.*" + time[-2:]):
            assert_ascending([time, "31.01.2024", "30.01.2024"], **options)
