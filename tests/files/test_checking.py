"""What a file is taken for, and what a model is sent of it."""

import io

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


@pytest.mark.parametrize(
    ("files", "why"),
    [
        (
            lambda: [File(b"<svg onload=alert(1)>", "image/png", "a.png")],
            "'a.png' cannot be used: it is not a PNG",
        ),
        (lambda: [picture("GIF")], "not a PNG, JPEG, WebP or PDF"),
        (lambda: [File(b"")], "not a PNG"),
        (lambda: [File("photo.jpg")], "must be bytes"),
        (lambda: [File(picture("JPEG", (900, 900)).data[:-3000])], "damaged or cut short"),
        (lambda: [File(PDF.data + bytes(20_000_000))], "the limit is 20,000,000"),
        (lambda: [picture(size=(9000, 9000), mode="1")], "80,000,000 pixels"),
        (lambda: [picture(size=(14000, 14000), mode="1")], "80,000,000 pixels"),
        (lambda: [PDF] * 10, "11 files; the limit is 10"),
        (lambda: ["photo.jpg"], "a list of File"),
    ],
)
async def test_a_file_that_cannot_be_used_is_refused_and_nothing_is_saved(folder, files, why):
    with pytest.raises(ToolbridgeError, match=why):
        await save_files(folder, [PDF, *files()])
    assert await folder.names("files") == []
