"""Frame signatures: 48 bytes that identify a pair after renaming, re-encoding and resizing.

A signature holds random projections of each modality's thumbnail, which preserve the distance between thumbnails,
and a checksum. The projections are stored modulo 256, so small distances are precise and large ones saturate.
Checkpoints store signatures, so a change to `compute_signature` needs a new key there.
"""

import hashlib
import zlib
from collections.abc import Iterable

import cv2
import numpy as np

from mmxspec_core.dataset_readers.records import PairRecord
from mmxspec_core.imaging.decoding import PairReader, read_visible

SIGNATURE_SIZE = 48
_PROJECTION_COUNT = 22  # for each modality; the other 4 bytes are the checksum
_THUMBNAIL_WIDTH, _THUMBNAIL_HEIGHT = 32, 24
_MIN_HALVED_SIDE = 192
_STEPS_PER_GRAY_LEVEL = 8
_MAX_COPY_DISTANCE = 1.6  # RMS difference of the thumbnails, in gray levels
_MAX_SPACING_RATIO = 0.35
_MAX_GROUP_SPACING_RATIO = 0.1
_NOISE_MARGIN = 1.25
_MAX_COPY_COUNT = 3  # of one frame in one split; more are indistinguishable from a still video
_CHUNK_SIZE = 256


def _build_projections() -> np.ndarray:
    """Return random signs, scaled so that a projection's RMS is that of the thumbnail. NumPy's streams may change."""
    pixel_count = _THUMBNAIL_WIDTH * _THUMBNAIL_HEIGHT
    random_bytes = hashlib.shake_256(b"frame signature").digest(_PROJECTION_COUNT * pixel_count // 8)
    bits = np.unpackbits(np.frombuffer(random_bytes, np.uint8)).reshape(_PROJECTION_COUNT, pixel_count)
    return (2.0 * bits - 1) * _STEPS_PER_GRAY_LEVEL / np.sqrt(pixel_count)


_PROJECTIONS = _build_projections()


def compute_signature(visible: np.ndarray, infrared: np.ndarray) -> bytes:
    """Return the signature of an 8-bit BGR image and an 8-bit grayscale one, before any registration."""
    signature, checksum = b"", 0
    for image in cv2.cvtColor(visible, cv2.COLOR_BGR2GRAY), infrared:
        # OpenCV halves an image several times faster than it resizes by any other factor.
        while min(image.shape) >= _MIN_HALVED_SIDE and image.shape[0] % 2 == image.shape[1] % 2 == 0:
            image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        size = _THUMBNAIL_WIDTH, _THUMBNAIL_HEIGHT
        thumbnail = cv2.resize(image.astype(np.float32), size, interpolation=cv2.INTER_AREA).ravel()
        projections = np.einsum("ij,j", _PROJECTIONS, thumbnail - thumbnail.mean())  # Unlike @, it starts no threads.
        signature += projections.round().astype(np.int64).astype(np.uint8).tobytes()
        checksum = zlib.crc32(image.tobytes(), checksum)
    return signature + checksum.to_bytes(4)


def read_signature(reader: PairReader, record: PairRecord) -> bytes:
    return compute_signature(read_visible(record.visible), reader.read_infrared(record.infrared))


def _embed_signatures(signatures: Iterable[bytes]) -> np.ndarray:
    """Map each projection to a point on a circle, which undoes the modulo. Distances are in gray levels."""
    rows = np.frombuffer(b"".join(signatures), np.uint8).reshape(-1, SIGNATURE_SIZE)
    angles = np.arange(256) * 2 * np.pi / 256
    radius = 256 / (2 * np.pi * _STEPS_PER_GRAY_LEVEL * np.sqrt(2 * _PROJECTION_COUNT))
    circle = (radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)).astype(np.float32)
    return circle[rows[:, : 2 * _PROJECTION_COUNT]].reshape(len(rows), -1)


def _find_neighbors(queries: np.ndarray, points: np.ndarray, rank: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the index and distance of each query's neighbor in `points`. The nearest has `rank` 0."""
    indices = np.zeros(len(queries), np.int64)
    for start in range(0, len(queries), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        similarities = queries[chunk] @ points.T  # All embeddings have the same norm.
        for _ in range(rank):
            similarities[np.arange(len(similarities)), similarities.argmax(axis=1)] = -np.inf
        indices[chunk] = similarities.argmax(axis=1)
    return indices, np.linalg.norm(queries - points[indices], axis=1)


def _measure_spacing(points: np.ndarray, indices: np.ndarray, rank: int = 1) -> np.ndarray:
    """Return the distance from each of `points[indices]` to another point. The nearest has `rank` 1."""
    if len(points) <= rank:
        return np.full(len(indices), np.inf)
    return _find_neighbors(points[indices], points, rank)[1]


def _list_scenes(signatures: Iterable[bytes]) -> list[bytes]:
    """Return the distinct signatures, without those of uniform pairs, such as black ones, which identify no scene."""
    return [signature for signature in dict.fromkeys(signatures) if any(signature[: 2 * _PROJECTION_COUNT])]


def split_signatures(content: bytes) -> list[bytes]:
    return [content[stop - SIGNATURE_SIZE : stop] for stop in range(SIGNATURE_SIZE, len(content) + 1, SIGNATURE_SIZE)]


def match_signatures(held_out: Iterable[bytes], train: Iterable[bytes]) -> dict[bytes, bytes]:
    """Map the signature of each held-out frame that is a copy of a train frame to that frame's signature.

    Consecutive frames of a fixed camera can differ less than a frame and its JPEG copy do, so no fixed distance
    separates them. A copy is identical, or much closer to its original than either is to its own split's other frames.
    """
    queries, originals = _list_scenes(held_out), _list_scenes(train)
    if not (queries and originals):
        return {}
    query_points, train_points = _embed_signatures(queries), _embed_signatures(originals)
    nearest_indices, distances = _find_neighbors(query_points, train_points)
    candidates = np.flatnonzero(distances < _MAX_COPY_DISTANCE)
    train_spacing = _measure_spacing(train_points, nearest_indices[candidates])
    spacing = np.minimum(train_spacing, _measure_spacing(query_points, candidates))
    # Copies of one frame are each other's neighbors, so measure past them too, with a stricter ratio.
    group_spacing = np.minimum(train_spacing, _measure_spacing(query_points, candidates, rank=_MAX_COPY_COUNT))
    max_distances = np.maximum(_MAX_SPACING_RATIO * spacing, _MAX_GROUP_SPACING_RATIO * group_spacing)
    copies = candidates[distances[candidates] < max_distances]
    if len(copies):  # They show how far the encoder moves a frame, which identifies the copies of still scenes too.
        noise_distance = _NOISE_MARGIN * np.median(distances[copies])
        copies = np.union1d(copies, candidates[distances[candidates] < noise_distance])
    matches = {queries[index]: originals[nearest_indices[index]] for index in copies}
    return matches | {signature: signature for signature in set(queries) & set(originals)}
