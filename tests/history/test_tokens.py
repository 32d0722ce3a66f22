"""The default token estimate."""

import base64
import io
import struct
import wave
import zlib

import pytest
from PIL import Image

from tests.history.shapes import NAMES, photo, says, user
from turnstate.history.tokens import estimate_tokens

PICTURE = "QUJD" * 250_000


@pytest.mark.parametrize(
    "piece",
    [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PICTURE}"}},
        {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
        {"type": "input_audio", "input_audio": {"data": PICTURE, "format": "wav"}},
        {"type": "input_file", "file_data": PICTURE},
        {"type": "image", "source": {"type": "base64", "data": PICTURE}},
        {"type": "document", "source": {"type": "base64", "data": PICTURE}},
        {"inlineData": {"mimeType": "image/png", "data": PICTURE}},
        {"inline_data": {"mime_type": "image/png", "data": PICTURE.encode()}},
        {"kind": "binary", "media_type": "image/png", "data": PICTURE},
    ],
    ids=range(9),
)
def test_media_is_not_counted_as_text(piece):
    assert 1000 < estimate_tokens(user([piece])) < 2000


def test_a_text_document_and_text_that_looks_like_media_are_counted_as_text():
    words = "many words " * 10_000
    document = {"type": "document", "source": {"type": "text", "data": words}}
    assert estimate_tokens(user([document])) > 20_000
    assert estimate_tokens(user(f"data:;base64,{words}")) > 20_000


def test_a_calls_arguments_are_counted():
    call = {"type": "tool_use", "id": "a", "input": {"rows": list(range(1000))}}
    assert estimate_tokens(says([call])) > 2000


@pytest.mark.parametrize("text", ["明天的天气怎么样", "あしたのてんきは", "내일날씨어때요"])
def test_cjk_text_counts_more_than_a_token_a_character(text):
    assert estimate_tokens(user(text * 100)) > len(text) * 100


@pytest.mark.parametrize("text", ["", "Where is my bag?", "\ud800", "data:image/png;base64,QUJD"])
def test_a_plain_message_counts_the_same_as_one_that_is_taken_apart(text):
    assert estimate_tokens(user(text)) == estimate_tokens({**user(text), "text": ""})


def encoded(file):
    return base64.b64encode(file).decode()


def inline(file, media_type):
    part = {"inline_data": {"mime_type": media_type, "data": encoded(file)}}
    return estimate_tokens({"role": "user", "parts": [part]})


def picture(kind, side, **options):
    Image.new("RGB", (side, side)).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp"])
def test_a_picture_counts_by_its_pixels(kind):
    small, medium, large = (inline(picture(kind, n), f"image/{kind}") for n in (64, 900, 1500))
    assert small < 300 < 1000 < medium < 1200 < 1600 <= large < 1700


@pytest.mark.parametrize("f", NAMES)
def test_the_length_of_a_pictures_base64_does_not_count(f):
    short, long = (photo(f, encoded(picture("png", 64) + bytes(n))) for n in (0, 300_000))
    assert estimate_tokens(short) == estimate_tokens(long) < 320


def test_a_pdf_counts_by_its_pages_also_where_they_are_packed():
    pages = b"<</Type/Pages>>" + b"<</Type /Page >>" * 10
    packed = b"<</Type/ObjStm/Filter/FlateDecode>>stream\n" + zlib.compress(pages)
    for body in (pages, packed):
        assert 20_000 < inline(b"%PDF-1.7\n" + body, "application/pdf") < 30_000


@pytest.mark.parametrize(
    "piece",
    [
        {"type": "input_file", "file_url": "https://example.com/a.pdf"},
        {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}},
        {"type": "document_url", "document_url": "https://example.com/a.pdf"},
    ],
)
def test_a_pdf_that_is_elsewhere_counts_as_a_medium(piece):
    assert estimate_tokens(user([piece])) > 1600


def test_sound_and_video_count_by_their_seconds():
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000 * 100))
    mp3 = b"\xff\xfb\x10\x00" + bytes(4000 * 100)  # 32 kilobits a second
    mp4 = b"\0\0\0\x08ftyp\0\0\0\x6cmvhd" + struct.pack(">5I", 0, 0, 0, 1000, 100_000)
    assert 3200 <= inline(file.getvalue(), "audio/wav") < 3250
    assert 3200 <= inline(mp3, "audio/mpeg") < 3250
    assert 30_000 <= inline(mp4, "video/mp4") < 30_050
