"""What a file is taken for, and what a model is sent of it."""

import io
import subprocess
import sys

import pytest
from PIL import Image

from tests.support.pictures import PDF, phone_photo, picture
from toolbridge import File, ToolbridgeError
from toolbridge.store.files import load_file, save_files
from toolbridge.store.objects import Store


@pytest.fixture
def folder(tmp_path):
    return Store(tmp_path.as_uri(), None)


async def sent_to_a_model(folder, file):
    (ref,) = await save_files(folder, [file])
    assert await load_file(folder, ref.digest) == file.data
    return Image.open(io.BytesIO(await load_file(folder, ref.for_model.digest)))


async def test_the_content_decides_the_type_and_a_small_image_is_sent_as_it_is(folder):
    files = [File(f.data, "text/html", "x.html") for f in (picture(), picture("JPEG"), picture("WEBP"), PDF)]
    assert [(ref.media_type, ref.scaled) for ref in await save_files(folder, files)] == [
        (media_type, None) for media_type in ("image/png", "image/jpeg", "image/webp", "application/pdf")
    ]


async def test_a_phone_photo_is_scaled_turned_upright_and_stripped(folder):
    image = await sent_to_a_model(folder, phone_photo())
    assert (image.format, image.size, dict(image.getexif())) == ("JPEG", (1500, 2000), {})
    assert min(image.getpixel((750, 100))) > 240 > max(image.getpixel((750, 1900)))


@pytest.mark.parametrize(
    ("file", "grey"),
    [
        (picture(size=(2400, 10), colour=(0, 0, 0, 0), mode="RGBA"), 255),
        (picture(colour=32768, mode="I;16"), 128),
        (picture("JPEG", colour=(0, 0, 0, 255), mode="CMYK"), 0),
        (picture("MPO", colour="black", save_all=True, append_images=[Image.new("RGB", (8, 8))]), 0),
        (picture("WEBP", colour="black", save_all=True, append_images=[Image.new("RGB", (8, 8), "red")]), 0),
    ],
    ids=["transparent", "16 bits", "print colours", "depth map", "animated"],
)
async def test_an_unusual_image_becomes_a_plain_one_that_looks_the_same(folder, file, grey):
    image = await sent_to_a_model(folder, file)
    assert (image.format, image.getpixel((4, 4))) == ("JPEG", pytest.approx((grey,) * 3, abs=4))


@pytest.mark.parametrize("format", ["HEIF", "AVIF", "GIF", "BMP", "TIFF"])
async def test_other_image_formats_are_shown_as_jpeg(folder, format):
    image = await sent_to_a_model(folder, picture(format, (64, 32)))
    assert (image.format, image.size) == ("JPEG", (64, 32))
    assert image.getpixel((4, 4)) == pytest.approx((255, 0, 0), abs=6)


@pytest.mark.parametrize("format", ["HEIF", "TIFF", "PNG"])
async def test_an_image_on_its_side_is_turned_upright_once(folder, format):
    lying, exif, written = Image.new("RGB", (64, 32)), Image.Exif(), io.BytesIO()
    lying.paste("white", (0, 0, 16, 32))
    exif[0x0112] = 6
    lying.save(written, format, exif=exif.tobytes())
    image = await sent_to_a_model(folder, File(written.getvalue()))
    assert image.size == (32, 64)
    assert min(image.getpixel((16, 4))) > 240 > max(image.getpixel((16, 60)))


async def test_a_scan_of_several_pages_says_that_only_the_first_is_shown(folder):
    scan = picture("TIFF", name="fax.tif", save_all=True, append_images=[Image.new("RGB", (8, 8))])
    (ref,) = await save_files(folder, [scan])
    assert ref.is_image
    assert ref.warning == "The file 'fax.tif' was read only in part: only its first page or frame is shown."


SHEET = "Artikel;Größe;Preis\r\nMütze;M;9,99 €\r\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((SHEET, encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252", "mac_roman")),
        ("名前,価格\r\nりんご,120\r\nみかん,80\r\n", "cp932"),
        ("имя\tцена\r\nЧайник\t1200\r\nКружка\t300\r\n", "cp1251"),  # noqa: RUF001
        ("id,name\n" + "1,abc\n" * 50_000 + "2,Renée\n", "utf-8"),
        ("BMW,3 series,2019,serviced in March\nAudi,A4,2021,not serviced\n", "ascii"),
    ],
    ids=lambda value: value[:9],
)
async def test_text_is_read_as_spreadsheets_save_it(folder, text, encoding):
    (ref,) = await save_files(folder, [File(text.encode(encoding), name="sheet.csv")])
    assert (ref.media_type, ref.is_text, ref.unread) == ("text/csv", True, None)
    assert (ref.guessed_encoding is None) == encoding.startswith(("utf", "ascii"))
    assert await load_file(folder, ref.for_model.digest) == text.encode()
    assert await load_file(folder, ref.digest) == text.encode(encoding)


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (lambda: b"PK\x03\x04" + bytes(range(256)), "it is not text, an image or a PDF"),
        (lambda: b"", "it is empty"),
        (lambda: picture("JPEG", (900, 900)).data[:-3000], "damaged or cut short"),
        (lambda: picture("HEIF", (64, 64)).data[:-30], "damaged or cut short"),
        (lambda: picture(size=(9000, 9000), mode="1").data, "80,000,000 pixels"),
        (lambda: picture(size=(14000, 14000), mode="1").data, "80,000,000 pixels"),
        (lambda: picture(size=(1, 100_000), mode="1").data, "65,535 pixels"),
    ],
)
async def test_a_file_that_cannot_be_read_is_stored_with_the_reason(folder, data, why):
    (ref,) = await save_files(folder, [File(data := data(), name="a.png")])
    assert (ref.is_media, ref.is_text, why in ref.warning) == (False, False, True)
    assert await load_file(folder, ref.digest) == data


_SIX_AT_ONCE = """
import asyncio, pathlib, re, sys
from toolbridge import File
from toolbridge.files.decoding import decoded

async def main():
    done = await asyncio.gather(*(decoded(File.from_path(sys.argv[1])) for _ in range(6)))
    assert all(each.ref.is_image for each in done)

asyncio.run(main())
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.slow
def test_six_huge_images_at_once_take_the_memory_of_one(tmp_path):
    (path := tmp_path / "huge.png").write_bytes(picture(size=(8944, 8944), mode="RGBA").data)
    peak_kb = int(subprocess.check_output([sys.executable, "-c", _SIX_AT_ONCE, path]))
    assert peak_kb < 600_000


@pytest.mark.parametrize(
    ("files", "why"),
    [
        (lambda: [File("photo.jpg")], "must be bytes"),
        (lambda: [File(PDF.data + bytes(20_000_000))], "the limit is 20,000,000"),
        (lambda: [PDF] * 10, "11 files; the limit is 10"),
        (lambda: ["photo.jpg"], "a list of File"),
    ],
)
async def test_a_file_past_a_limit_is_refused_and_nothing_is_saved(folder, files, why):
    with pytest.raises(ToolbridgeError, match=why):
        await save_files(folder, [PDF, *files()])
    assert await folder.names("files") == []
