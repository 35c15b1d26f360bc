"""A model's log of its updates, whose size is bounded for any number of updates."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass, fields
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from growvec.errors import SettingsError

TIME_LIMIT = 1 << 37
MAX_RECORDS = 1 << 11
MAX_FINGERPRINTS = 1 << 14
UNFINISHED = 0
"""The timestamp of a corpus that was counted, but whose training was interrupted."""


@dataclass
class UpdateRecord:
    """An element of `Word2Vec.updates`."""

    time: int
    """The Unix time at which the update started."""
    tokens: int
    lines: int
    new_words: int
    planned: int
    """The number of positions (known tokens and line ends) to train on, over all epochs."""
    trained: int = 0
    """Less than `planned` if the update was interrupted."""
    updates: int = 1
    """More than 1 if this is the sum of the oldest records. `time` is then that of the first."""

    @property
    def when(self) -> str:
        """`time` in ISO 8601 format."""
        return format_timestamp(self.time)


RECORD_FIELD_COUNT = len(fields(UpdateRecord))


def get_current_time() -> int:
    """Return the Unix time, which SOURCE_DATE_EPOCH overrides for reproducible files."""
    if not (value := os.environ.get("SOURCE_DATE_EPOCH")):
        return int(time.time())
    with suppress(ValueError):
        if 0 <= int(value) < TIME_LIMIT:
            return int(value)
    raise SettingsError(
        f"SOURCE_DATE_EPOCH must be an integer from 0 to {TIME_LIMIT - 1}, got {value!r}"
    )


def format_timestamp(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class UpdateLog:
    def __init__(self, arrays: Mapping[str, NDArray[Any]] | None = None) -> None:
        self.records = [UpdateRecord(*row) for row in arrays["updates"].tolist()] if arrays else []
        self.fingerprints: dict[int, int] = dict(arrays["fingerprints"].tolist()) if arrays else {}
        """The timestamp of each corpus that was trained with `once=True`, oldest first."""

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        records = np.array([*map(astuple, self.records)], np.int64)
        return {
            "updates": records.reshape(-1, RECORD_FIELD_COUNT),
            "fingerprints": np.array([*self.fingerprints.items()], np.int64).reshape(-1, 2),
        }

    def add_record(self, record: UpdateRecord) -> None:
        self.records.append(record)
        if len(self.records) > MAX_RECORDS:
            oldest = self.records[: MAX_RECORDS // 2]
            _, *totals = map(sum, zip(*(vars(old).values() for old in oldest), strict=True))
            self.records[: len(oldest)] = [UpdateRecord(oldest[0].time, *totals)]

    def add_fingerprint(self, fingerprint: int) -> None:
        self.fingerprints[fingerprint] = UNFINISHED
        if len(self.fingerprints) > MAX_FINGERPRINTS:
            del self.fingerprints[next(iter(self.fingerprints))]

    def mark_finished(self, fingerprint: int) -> None:
        if self.fingerprints.get(fingerprint) == UNFINISHED:
            self.fingerprints[fingerprint] = max(self.records[-1].time, UNFINISHED + 1)
