"""The default token estimate."""

import pytest

from tests.history.shapes import says, user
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
