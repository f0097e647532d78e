"""Images and files, as a host takes them."""

from __future__ import annotations

import base64
import io
import mimetypes
from urllib.parse import unquote_to_bytes, urlsplit

import filetype
import imagesize

from open_scaffold.domain.messages import File, Image, Part, Text
from open_scaffold.providers.hosts import Host

_TEXT_TYPES = ("json", "xml", "yaml", "toml", "javascript", "sql", "x-sh", "x-ndjson")
_SAME_AS = {"audio/x-wav": "audio/wav", "audio/wave": "audio/wav", "audio/mp3": "audio/mpeg", "image/jpg": "image/jpeg"}
_HEAD = 512 * 1024
"""Characters of base64 that are read to learn an image's kind and size. A photo's metadata comes before its size."""


class Unfit(Exception):
    """The host cannot take a part. The message is the cause."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.fix = fix


def fitted(part: Part, host: Host) -> Part:
    """An image comes back as an `Image`, a text file as `Text`, and anything else as a `File`. Raises `Unfit`."""
    if isinstance(part, Text):
        return part
    name = part.name if isinstance(part, File) else None
    what = f"the file {name!r}" if name else "the file" if isinstance(part, File) else "the image"
    if not part.url.startswith("data:"):
        return _linked(part, what, host)
    header, _, data = part.url.removeprefix("data:").partition(",")
    if not header.endswith(";base64"):
        data = base64.b64encode(unquote_to_bytes(data)).decode()
    data = "".join(data.split())
    kind = _plain((part.media_type if isinstance(part, File) else None) or header)
    try:
        if _is_text(kind) and host.pattern_for(kind) is None:
            text = base64.b64decode(data).decode("utf-8-sig", errors="replace")
            return Text(f'<file name="{name}">\n{text}\n</file>' if name else f"<file>\n{text}\n</file>")
        head = base64.b64decode(data[:_HEAD])
    except ValueError:
        raise Unfit(f"{what} is not valid base64", f"Build it with {type(part).__name__}.from_bytes.") from None
    if not head:
        raise Unfit(f"{what} is empty", "Check what was read into it.")
    if kind.startswith("image/"):
        # `Image.from_bytes` says PNG unless told otherwise, and hosts refuse a type that the bytes belie.
        kind = _plain(filetype.guess_mime(head) or kind)
    _check(kind, len(data), what, host)
    url = f"data:{kind};base64,{data}"
    if not kind.startswith("image/"):
        return File(url, kind, name)
    image = Image(url)
    if host.longest_side and max(sides := _sides(image)) > host.longest_side:
        cause = f"{what} is {sides[0]} by {sides[1]} pixels, and the host takes {host.longest_side} a side"
        raise Unfit(cause, "Scale it down.")
    return image


class Load:
    """The images and files of one request, against the host's limits on all of them together."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._bytes = 0
        self._images = 0
        self._most_images = host.most_images

    def add(self, part: Image | File, *, always: bool = False) -> bool:
        """Whether there is room for a fitted part. It is counted if so, or if it is `always` sent."""
        host, most_images = self._host, self._most_images
        if isinstance(part, Image) and host.crowded_side and max(_sides(part)) > host.crowded_side:
            most_images = min(most_images, host.crowded_above)
        size, images = self._bytes + len(part.url.partition(",")[2]), self._images + isinstance(part, Image)
        has_room = size <= host.most_media_bytes and (images <= most_images or isinstance(part, File))
        if has_room or always:
            self._bytes, self._images, self._most_images = size, images, most_images
        return has_room


def _linked(part: Image | File, what: str, host: Host) -> Part:
    guessed = mimetypes.guess_type(urlsplit(part.url).path)[0]
    if isinstance(part, Image) and guessed != "application/pdf":
        return part
    kind = _plain((part.media_type if isinstance(part, File) else None) or guessed or "")
    if not _is_text(kind):
        _check(kind, 0, what, host)
    if not host.fetches(kind):
        raise Unfit(f"{what} is an address, and the host fetches no {kind}", "Send its bytes, with File.from_bytes.")
    if kind.startswith("image/"):
        return Image(part.url)
    return File(part.url, kind, part.name if isinstance(part, File) else None)


def _check(kind: str, size: int, what: str, host: Host) -> None:
    if (pattern := host.pattern_for(kind)) is None:
        raise Unfit(
            f"{what} is {kind or 'of no known type'}, which the host does not take",
            f"Convert it to one of {', '.join(host.media)} or text, or use a model on another host.",
        )
    if (most := host.media[pattern]) is not None and size > most:
        raise Unfit(f"{what} is {size:,} bytes in base64, and the host takes {most:,}", "Make it smaller.")


def _sides(image: Image) -> tuple[int, int]:
    """-1 by -1 for what cannot be measured here, which the host then judges."""
    if not image.url.startswith("data:"):
        return -1, -1
    start = image.url.index(",") + 1
    width, height = imagesize.get(io.BytesIO(base64.b64decode(image.url[start : start + _HEAD])))
    return width, height


def _plain(media_type: str) -> str:
    kind = media_type.partition(";")[0].strip().lower()
    return _SAME_AS.get(kind, kind)


def _is_text(kind: str) -> bool:
    return kind.startswith("text/") or kind.rpartition("/")[2].rpartition("+")[2] in _TEXT_TYPES
