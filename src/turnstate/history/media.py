"""A picture, recording or file in a message. All formats spell one with the same few words."""

import binascii
import mimetypes
from base64 import b64decode, b64encode
from typing import Literal, NamedTuple

from turnstate.history.tree import Message, fields, first, string

MediumKind = Literal["image", "audio", "video", "document"]


def _meaning(kind: MediumKind | None, words: str) -> dict[str, MediumKind | None]:
    return dict.fromkeys(words.split(), kind)


# The type of a piece, or its one key. With `None`, its media type tells.
_KINDS = (
    _meaning("image", "image image_url input_image image-url computer_screenshot")
    | _meaning("audio", "audio input_audio audio_url audio-url")
    | _meaning("video", "video input_video video_url video-url")
    | _meaning(None, "document document_url document-url file input_file container_upload")
    | _meaning(None, "binary data uri media hosted_file uploaded-file text-plain")
    | _meaning(None, "inline_data inlineData file_data fileData")
)
_TYPE_KEYS = ("media_type", "mime_type", "mimeType")
_ADDRESS_KEYS = ("url", "uri", "file_url", "file_uri", "fileUri", "image_url", "document_url")
_DATA_KEYS = ("data", "bytes", "base64", "file_data")
_STARTS = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"%PDF": "application/pdf",
}
_OFFICE = "application/vnd.openxmlformats-officedocument."
EXTENSIONS = {
    "md": "text/markdown",
    "mp3": "audio/mpeg",
    "wav": "audio/wav",
    "webp": "image/webp",
    "docx": _OFFICE + "wordprocessingml.document",
    "xlsx": _OFFICE + "spreadsheetml.sheet",
}


class Medium(NamedTuple):
    kind: MediumKind
    type: str | None = None  # such as image/png
    data: str | bytes | None = None  # a string is base64
    url: str | None = None
    text: str | None = None  # of a document that is given as text
    name: str | None = None
    coarse: bool = False  # the model is asked to take only a glance

    @property
    def web_url(self) -> str | None:
        """An address that any provider can fetch: not a bucket, nor a file uploaded to Gemini."""
        url = self.url or ""
        is_uploaded = url.startswith("https://generativelanguage.googleapis.com/")
        return url if url.startswith(("http://", "https://")) and not is_uploaded else None

    def content(self, limit: int | None = None) -> bytes:
        """Its bytes, or about the first `limit`. Empty if they are not here, or not base64."""
        if not isinstance(self.data, str):
            return (self.data or b"")[:limit]
        data = self.data if limit is None else self.data[: limit // 3 * 4]
        try:
            return b64decode(data.replace("-", "+").replace("_", "/") + "==")
        except (binascii.Error, ValueError):
            return b""

    def base64(self) -> str:
        return b64encode(self.content()).decode()

    def address(self) -> str | None:
        return f"data:{self.type};base64,{self.base64()}" if self.data else self.web_url

    def words(self) -> str | None:
        """What a document of plain text says."""
        if self.data and (self.type or "").startswith(("text/", "application/json")):
            return self.content().decode(errors="replace")
        return self.text


def medium_in(piece: Message) -> Medium | None:
    word = string(first(piece, "type", "kind"))
    if word is None:
        word = next((key for key in piece if key in _KINDS and fields(piece[key])), None)
    if word not in _KINDS:
        return None
    found = piece | fields(piece.get(word))
    found |= fields(found.get("source"))
    found |= fields(found.get("s3Location"))
    if word in ("data", "uri", "media") and not first(found, *_TYPE_KEYS):
        return None
    name = string(first(found, "filename", "title", "name", "display_name"))
    if found.get("type") in ("text", "text-plain") or string(found.get("text")):
        return Medium(
            "document", "text/plain", text=string(first(found, "text", "data")), name=name
        )
    if found.get("type") == "content" or "content" in found:
        return None  # blocks of text, which count as the text that they are
    data = next((v for key in _DATA_KEYS if isinstance(v := found.get(key), str | bytes)), None)
    url = next((v for key in _ADDRESS_KEYS if (v := string(found.get(key)))), None)
    type_ = string(first(found, *_TYPE_KEYS)) or _type_of(string(found.get("format")))
    medium = medium_of(_KINDS[word], type_, data, url, name)
    return medium._replace(coarse=True) if found.get("detail") == "low" else medium


def medium_of(
    kind: MediumKind | None,
    type_: str | None,
    data: str | bytes | None,
    url: str | None = None,
    name: str | None = None,
) -> Medium:
    inline = data or url
    if isinstance(inline, str) and inline.startswith("data:") and ";base64," in inline[:200]:
        head, _, data = inline.partition(";base64,")
        type_, url = head[5:].partition(";")[0] or type_, None
    if not type_:
        start = Medium("document", data=data).content(12)
        type_ = next((t for magic, t in _STARTS.items() if start.startswith(magic)), None)
        named = (name or url or "").partition("?")[0]
        type_ = "image/webp" if start[8:] == b"WEBP" else type_ or _type_of(named.split(".")[-1])
    family = (type_ or "").partition("/")[0]
    kind = kind or (_KINDS[family] if family in ("image", "audio", "video") else None)
    return Medium(kind or "document", type_, data, url, name=name)


def _type_of(extension: str | None) -> str | None:
    extension = (extension or "").lower()
    return EXTENSIONS.get(extension) or mimetypes.types_map.get(f".{extension}")
