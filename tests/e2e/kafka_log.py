"""Cuts the end off a partition's files, as https://kafka.apache.org/documentation/#messageformat lays them out."""

import struct
from pathlib import Path

# Where a batch's fields are, in bytes from its start. The length counts what follows it, and so does the checksum.
LENGTH, AFTER_LENGTH, CHECKSUM, ATTRIBUTES, LAST_OFFSET_DELTA, COUNT, RECORDS = 8, 12, 17, 21, 23, 57, 61


def cut(partition: Path, end: int) -> None:
    """Leaves the offsets below `end`. The broker must be stopped, and works the other files out again as it starts."""
    for path in list(partition.iterdir()):
        is_later = path.suffix == ".log" and int(path.stem) > end
        if is_later or path.suffix in (".index", ".timeindex", ".txnindex", ".snapshot"):
            path.unlink()
        elif path.suffix == ".log":
            path.write_bytes(batches_below(path.read_bytes(), end))


def batches_below(segment: bytes, end: int) -> bytes:
    at = 0
    while at < len(segment):
        first, length = struct.unpack_from(">qi", segment, at)
        if first >= end:
            break
        batch = segment[at : at + AFTER_LENGTH + length]
        if first + struct.unpack_from(">i", batch, LAST_OFFSET_DELTA)[0] >= end:
            return segment[:at] + shortened(batch, end - first)
        at += len(batch)
    return segment[:at]


def shortened(batch: bytes, count: int) -> bytes:
    """The batch with only its first records."""
    assert batch[ATTRIBUTES + 1] & 7 == 0, "a compressed batch cannot be cut"
    at = RECORDS
    for _ in range(count):
        # A record starts with its length, as a zigzag varint.
        doubled, shift = 0, 0
        while shift == 0 or batch[at - 1] & 0x80:
            doubled |= (batch[at] & 0x7F) << shift
            at, shift = at + 1, shift + 7
        at += doubled // 2
    kept = bytearray(batch[:at])
    struct.pack_into(">i", kept, LENGTH, at - AFTER_LENGTH)
    struct.pack_into(">i", kept, LAST_OFFSET_DELTA, count - 1)
    struct.pack_into(">i", kept, COUNT, count)
    struct.pack_into(">I", kept, CHECKSUM, crc32c(kept[ATTRIBUTES:]))
    return bytes(kept)


def crc32c(data: bytearray) -> int:
    checksum = 0xFFFFFFFF
    for byte in data:
        checksum ^= byte
        for _ in range(8):
            checksum = (checksum >> 1) ^ (0x82F63B78 if checksum & 1 else 0)
    return checksum ^ 0xFFFFFFFF
