"""Making of an image what every vendor takes, in bounded memory."""

import io
from dataclasses import dataclass

import pillow_heif
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from toolbridge.records import limits
from toolbridge.records.files import PLAIN_IMAGES

pillow_heif.register_heif_opener()

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
_LONGEST_SIDE, _MOST_BYTES = 2_000, 3_750_000  # within every vendor's limits for one image
_PLAIN_MODES = ("RGB", "RGBA", "L", "LA", "P")
_STRIP_PIXELS = 2_000_000
_DAMAGED = "the image is damaged or cut short"


class UnreadableImage(Exception):
    """The message says why."""


@dataclass(frozen=True)
class Picture:
    media_type: str
    small: bytes | None
    """An upright JPEG that is small enough, or `None` if the image will do as it is."""
    has_more_frames: bool = False


def plain_type_of(data: bytes) -> str | None:
    """The media type, if it is an image that a browser may be given to show. Only its header is read."""
    try:
        return _media_type(Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "WEBP")))
    except Exception:
        return None


def picture_in(data: bytes) -> Picture | None:
    """`None` if it is no image. Raises `UnreadableImage`."""
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            _require_size(image)
            return _picture(image, len(data))
    except UnidentifiedImageError:
        return None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UnreadableImage(f"it has more than the limit of {limits.FILE_PIXELS:,} pixels") from None
    except UnreadableImage:
        raise
    except Exception:  # each format's decoder has errors of its own
        raise UnreadableImage(_DAMAGED) from None


def _require_size(image: Image.Image) -> None:
    # These two decoders hold several copies of the pixels at once.
    most = limits.WEB_IMAGE_PIXELS if image.format in ("WEBP", "AVIF") else limits.FILE_PIXELS
    if image.width * image.height > most:
        raise UnreadableImage(f"it has more than the limit of {most:,} pixels")
    if max(image.size) > limits.IMAGE_SIDE_PIXELS:
        raise UnreadableImage(f"a side is longer than the limit of {limits.IMAGE_SIDE_PIXELS:,} pixels")


def _media_type(image: Image.Image) -> str:
    # A phone's JPEG with a depth map in it opens as MPO.
    return "image/jpeg" if image.format == "MPO" else f"image/{str(image.format).lower()}"


def _picture(image: Image.Image, size: int) -> Picture:
    media_type, has_frames = _media_type(image), getattr(image, "is_animated", False)
    as_it_is = (
        media_type in PLAIN_IMAGES
        and max(image.size) <= _LONGEST_SIDE
        and size <= _MOST_BYTES
        and image.mode in _PLAIN_MODES
        and image.getexif().get(Tag.Orientation, 1) == 1
        and not has_frames
    )
    image.draft("RGB", (_LONGEST_SIDE, _LONGEST_SIDE))
    image.load()  # one that is cut short would otherwise be found only by a vendor
    if as_it_is:
        return Picture(media_type, None)
    return Picture(media_type, _small_jpeg(image), has_frames and image.format != "MPO")


def _small_jpeg(image: Image.Image) -> bytes:
    small, written = _reduced(image), io.BytesIO()
    small.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    small.getexif()[Tag.Orientation] = image.getexif().get(Tag.Orientation, 1)
    ImageOps.exif_transpose(small).save(written, "JPEG", quality=85)
    return written.getvalue()


def _reduced(image: Image.Image) -> Image.Image:
    """In RGB, and under twice the size that is wanted. Strip by strip, so that no second copy is whole."""
    factor = max(max(image.size) // _LONGEST_SIDE, 1)
    reduced = Image.new("RGB", (-(-image.width // factor), -(-image.height // factor)))
    rows = max(_STRIP_PIXELS // image.width // factor, 1) * factor
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        reduced.paste(_on_white(strip).reduce(factor), (0, top // factor))
    return reduced


def _on_white(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip to white
        image = image.convert("I").point(lambda value: value / 256)
    image, white = image.convert("RGBA"), Image.new("RGB", image.size, "white")
    white.paste(image, mask=image)
    return white
