"""Finding out what a file is, and making of an image what every vendor takes."""

import io
from typing import cast

from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from toolbridge.errors import ToolbridgeError
from toolbridge.records import limits
from toolbridge.records.files import MediaType

PDF: MediaType = "application/pdf"
_FORMATS = ("PNG", "JPEG", "WEBP")
_LONGEST_SIDE, _MOST_BYTES = 2_000, 3_750_000  # within every vendor's limits for one image
_PLAIN_MODES = ("RGB", "RGBA", "L", "LA", "P")
_TOO_MANY_PIXELS = f"it has more than the limit of {limits.FILE_PIXELS:,} pixels."


class Unusable(ToolbridgeError):
    """The message follows the file's name."""


def media_type_of(data: bytes) -> MediaType:
    if not isinstance(data, bytes):
        raise Unusable(f"its data must be bytes, not {type(data).__name__}.")
    if len(data) > limits.FILE_BYTES:
        raise Unusable(f"it is {len(data):,} bytes; the limit is {limits.FILE_BYTES:,}.")
    if data.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"%PDF-"):
        return PDF
    # A phone's JPEG with a depth map in it opens as MPO.
    return cast(MediaType, f"image/{str(_opened(data).format).replace('MPO', 'JPEG').lower()}")


def scaled(data: bytes) -> bytes | None:
    """An upright JPEG that is small enough, or `None` if the image will do as it is."""
    image = _opened(data)
    try:
        as_it_is = (
            max(image.size) <= _LONGEST_SIDE
            and len(data) <= _MOST_BYTES
            and image.mode in _PLAIN_MODES
            and image.getexif().get(Tag.Orientation, 1) == 1
            and not getattr(image, "is_animated", False)
        )
        if as_it_is:
            image.load()  # one that is cut short would otherwise be found only by a vendor
            return None
        image.draft("RGB", (_LONGEST_SIDE, _LONGEST_SIDE))
        return _small_jpeg(ImageOps.exif_transpose(image))
    except (OSError, SyntaxError, ValueError):
        raise Unusable("the image is damaged or cut short.") from None


def _opened(data: bytes) -> Image.Image:
    """Only its header is read."""
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        raise Unusable("it is not a PNG, JPEG, WebP or PDF. Save it as one of those.") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise Unusable(_TOO_MANY_PIXELS) from None
    except (OSError, ValueError):
        raise Unusable("the image is damaged or cut short.") from None
    if image.width * image.height > limits.FILE_PIXELS:
        raise Unusable(_TOO_MANY_PIXELS)
    return image


def _small_jpeg(image: Image.Image) -> bytes:
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip to white
        image = image.point(lambda value: value / 256)
    image = image.convert("RGBA")
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    on_white, written = Image.new("RGB", image.size, "white"), io.BytesIO()
    on_white.paste(image, mask=image)
    on_white.save(written, "JPEG", quality=85)
    return written.getvalue()
