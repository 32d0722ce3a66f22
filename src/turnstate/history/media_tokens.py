"""Estimates a medium's tokens from its pixels, pages or seconds, where those are cheap to know."""

import re
import struct
import zlib
from contextlib import suppress

from turnstate.history.media import Medium

PER_MEDIUM = 1600  # a full-size picture, and whatever cannot be measured
_GLANCE, _SMALL_PICTURE, _PIXELS_A_TOKEN = 85, 260, 750
_PER_PAGE = 2300  # its picture and its text
_PER_SECOND = {"audio": 32, "video": 300}
_HEADER = 256 * 1024  # a JPEG's size may come after a thumbnail and a colour profile
_PAGE = re.compile(rb"/Type\s{0,9}/Page\b")
_PACKED_OBJECTS = re.compile(rb"/ObjStm.{0,300}?stream\r?\n", re.DOTALL)
_MOST_UNPACKED = 16 * 1024 * 1024
_MP3_KILOBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}


def medium_tokens(medium: Medium) -> int:
    with suppress(struct.error, IndexError, ZeroDivisionError, zlib.error):  # a damaged file
        if medium.kind == "image":
            return _GLANCE if medium.coarse else _picture(*_pixels(medium.content(_HEADER)))
        if medium.kind == "document":
            return _PER_PAGE * _pages(medium.content()) or PER_MEDIUM
        return round(_PER_SECOND[medium.kind] * _seconds(medium.content())) or PER_MEDIUM
    return PER_MEDIUM


def _picture(width: int, height: int) -> int:
    """The dearer of counting by area and by tiles. Providers scale larger pictures down."""
    if not width or not height:
        return PER_MEDIUM
    tiles = -(-width // 512) * -(-height // 512)
    tokens = max(_SMALL_PICTURE, width * height // _PIXELS_A_TOKEN, _GLANCE * (1 + 2 * tiles))
    return min(tokens, PER_MEDIUM)


def _pixels(start: bytes) -> tuple[int, ...]:
    if start.startswith(b"\x89PNG") and start[12:16] == b"IHDR":
        return struct.unpack_from(">II", start, 16)
    if start.startswith(b"GIF8"):
        return struct.unpack_from("<HH", start, 6)
    if start[8:16] == b"WEBPVP8 ":
        return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", start, 26))
    if start[8:16] == b"WEBPVP8L":
        [bits] = struct.unpack_from("<I", start, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    if start[8:16] == b"WEBPVP8X":
        return tuple(int.from_bytes(start[at : at + 3], "little") + 1 for at in (24, 27))
    at = 2
    while start.startswith(b"\xff\xd8") and start[at] == 0xFF:
        if start[at + 1] in (0xC0, 0xC1, 0xC2):
            return struct.unpack_from(">HH", start, at + 5)
        at += 2 + int.from_bytes(start[at + 2 : at + 4])
    return 0, 0


def _pages(file: bytes) -> int:
    if not file.startswith(b"%PDF"):
        return 0
    pages, room = len(_PAGE.findall(file)), _MOST_UNPACKED
    for match in _PACKED_OBJECTS.finditer(file):
        stream = file[match.end() : match.end() + _HEADER]
        objects = zlib.decompressobj().decompress(stream, room)
        pages += len(_PAGE.findall(objects))
        if (room := room - len(objects) - 4096) <= 0:
            break
    return pages


def _seconds(file: bytes) -> float:
    if file[8:16] == b"WAVEfmt ":
        return len(file) / int.from_bytes(file[28:32], "little")
    if file[4:8] == b"ftyp" and (at := file.find(b"mvhd")) > 0:
        layout, offset = (">IQ", 24) if file[at + 4] else (">II", 16)
        ticks_a_second, ticks = struct.unpack_from(layout, file, at + offset)
        return float(ticks / ticks_a_second)
    if file.startswith(b"OggS") and file[28:36] == b"OpusHead":
        return float(struct.unpack_from("<Q", file, file.rfind(b"OggS") + 6)[0] / 48_000)
    at = 0
    if file.startswith(b"ID3"):
        at = 10 + sum(byte << 7 * n for n, byte in enumerate(reversed(file[6:10])))
    if file[at] == 0xFF and file[at + 1] & 0xE6 == 0xE2:
        return (len(file) - at) / (125 * _MP3_KILOBITS[bool(file[at + 1] & 8)][file[at + 2] >> 4])
    return 0
