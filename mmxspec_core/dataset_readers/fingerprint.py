"""Identifying a split, wherever it is stored."""

import hashlib
import os
from typing import Any

from mmxspec_core.dataset_readers.records import PairRecord

_SIZED_PAIRS = 1000  # Asking for the size of every file is slow, above all over a network.


def compute_fingerprint(records: list[PairRecord]) -> dict[str, Any]:
    digest = hashlib.sha256()
    for record in records:
        # Stored runs hold this digest, so it names its fields: a new field of `Box` must not change it.
        boxes = [(box.name, box.corners, box.ignored, box.occlusion) for box in record.boxes]
        digest.update(repr((record.name, boxes)).encode())
    for record in records[:: len(records) // _SIZED_PAIRS + 1]:
        digest.update(repr((os.path.getsize(record.visible), os.path.getsize(record.infrared))).encode())
    return dict(pairs=len(records), boxes=sum(len(record.boxes) for record in records), sha256=digest.hexdigest())
