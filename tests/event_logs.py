"""Event log options and contents that several test modules share."""

from datetime import datetime

ORDERED_EVENT_OPTIONS = {"column": "item", "group_by": "visit", "order_by": "time"}
TIMES = [datetime(2023, 12, 31, 9, 5), datetime(2023, 12, 31, 13), datetime(2024, 1, 2, 0, 30)]


def make_reversed_log(times):
    """Number the items in the order of `times`, and write the rows in reverse order."""
    return "visit;item;time\n" + "".join([f"v;{n};{time}\n" for n, time in enumerate(times)][::-1])
