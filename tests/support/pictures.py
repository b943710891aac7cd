"""Files as people send them."""

import io
import random

from PIL import Image

from toolbridge import File

PDF = File(b"%PDF-1.4\n1 0 obj<</Type/Catalog>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n", name="invoice.pdf")


def picture(format="PNG", size=(8, 8), colour="red", mode="RGB", name="", **options):
    written = io.BytesIO()
    Image.new(mode, size, colour).save(written, format, **options)
    return File(written.getvalue(), name=name)


def phone_photo():
    """Over 3 MB and on its side. Turned upright, its top is white."""
    image = Image.frombytes("L", (4032, 3024), random.Random(1).randbytes(4032 * 3024)).convert("RGB")
    image.paste("white", (0, 0, 500, 3024))
    exif, written = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    image.save(written, "JPEG", quality=30, exif=exif)
    return File(written.getvalue(), "image/png", name="IMG_0001.png")
