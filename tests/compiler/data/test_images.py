import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from diffpc_compiler.data import list_images, load, read_image, with_classes
from diffpc_compiler.errors import DataError


def save(path, mode="L", colour=0, size=(3, 2), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour).save(path, **options)
    return path


@pytest.mark.parametrize(
    ("name", "mode", "colour", "pixel"),
    [
        ("a.png", "1", 1, np.uint8(255)),
        ("a.png", "L", 7, np.uint8(7)),
        ("a.png", "LA", (7, 0), np.uint8(255)),
        ("a.png", "I;16", 13107, np.float32(0.2)),
        ("a.png", "P", (7, 7, 7), np.uint8(7)),
        ("a.png", "P", (1, 2, 3), np.uint8([1, 2, 3])),
        ("a.png", "RGB", (1, 2, 3), np.uint8([1, 2, 3])),
        ("a.png", "RGBA", (1, 2, 3, 255), np.uint8([1, 2, 3])),
        ("a.png", "RGBA", (0, 0, 0, 51), np.uint8([204, 204, 204])),
        ("a.jpg", "L", 128, np.uint8(128)),
        ("a.jpg", "CMYK", (255, 0, 0, 0), np.uint8([0, 255, 255])),
    ],
)
def test_modes(tmp_path, name, mode, colour, pixel):
    expected = np.broadcast_to(pixel[..., None, None], (*pixel.shape, 2, 3))
    assert_array_equal(read_image(save(tmp_path / name, mode, colour)), expected, strict=True)


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert read_image(save(tmp_path / "a.jpg", exif=exif)).shape == (3, 2)


def test_classes_and_views_are_in_natural_order_and_strays_are_ignored(tmp_path):
    for colour, name in enumerate(["obj2/v2.png", "obj2/v10.PNG", "obj10/more/v1.png"]):
        save(tmp_path / name, colour=colour)
    save(tmp_path / "__MACOSX" / "v.png")
    for stray in ["obj2/._v2.png", "obj2/.DS_Store", "obj2/Thumbs.db", "sizes.csv"]:
        (tmp_path / stray).write_bytes(b"junk")
    data = load(tmp_path)
    assert (data.classes, data.train.y.tolist()) == (("obj2", "obj10"), [0, 0, 1])
    assert data.train.x[:, 0, 0].tolist() == [0, 1, 2]
    assert [path.name for path in list_images(tmp_path)] == ["v2.png", "v10.PNG", "v1.png"]


def test_parts_share_their_classes_and_the_richest_form(tmp_path):
    save(tmp_path / "train/cat/1.png", "L", 51)
    save(tmp_path / "train/dog/1.png", "I;16", 65535)
    save(tmp_path / "test/dog/1.png", "RGB", (0, 102, 255))
    data = load(tmp_path)
    assert_allclose(data.train.x[:, :, 0, 0], [[0.2] * 3, [1] * 3])
    assert_allclose(data.test.x[:, :, 0, 0], [[0, 0.4, 1]])
    assert load(tmp_path, only_test=True).test.y.tolist() == [1]


def test_a_part_alone_takes_a_models_numbering(tmp_path):
    save(tmp_path / "cafe\u0301/1.png")
    assert with_classes(load(tmp_path), ["bar", "caf\u00e9"]).train.y.tolist() == [1]
    with pytest.raises(DataError, match="not one of bar, pub"):
        with_classes(load(tmp_path), ["bar", "pub"])


def test_loose_images_have_no_labels(tmp_path):
    save(tmp_path / "1.png")
    data = load(tmp_path)
    assert (data.train.x.shape, data.train.y, data.classes) == ((1, 2, 3), None, None)


@pytest.fixture
def mixed(tmp_path):
    """A large red image, then two grey ones of 3×2."""
    save(tmp_path / "a/1.png", "RGB", (255, 0, 0), size=(40, 50))
    save(tmp_path / "a/2.png", colour=10)
    save(tmp_path / "b/3.png", colour=20)
    return tmp_path


GREY, COLOUR = [76, 10, 20], [[255, 0, 0], [10] * 3, [20] * 3]  # red's luma is 0.299


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        (None, (3, 2, 3)),
        ((4, 5), (4, 5)),
        ((1, 4, 5), (4, 5)),
        ((4, 5, 1), (4, 5)),
        ((3, 4, 5), (3, 4, 5)),
        ((6,), (2, 3)),
        ((16,), (4, 4)),
        ((48,), (3, 4, 4)),
        ((24,), (4, 6)),
        ((18,), (3, 2, 3)),
    ],
)
def test_images_are_brought_to_one_shape(mixed, declared, shape):
    pixels = np.uint8(GREY if len(shape) == 2 else COLOUR)[..., None, None]
    expected = np.broadcast_to(pixels, (3, *shape))
    assert_array_equal(load(mixed, shape=declared).train.x, expected, strict=True)


def test_channels_may_be_declared_last(mixed):
    x = load(mixed, shape=(4, 5, 3)).train.x
    assert (x.shape, x[:, 0, 0].tolist()) == ((3, 4, 5, 3), COLOUR)


def test_a_flat_input_that_fits_the_images_is_not_taken_for_a_square(tmp_path):
    assert load(save(tmp_path / "a.png", size=(8, 2)), shape=(16,)).train.x.shape == (1, 2, 8)


def test_shrinking_averages_and_keeps_left_from_right(tmp_path):
    pixels = np.zeros((16, 64), np.uint8)
    pixels[::2, 32:] = 200
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert_allclose(read_image(tmp_path / "a.png", (2, 4))[:, [0, 3]], [[0, 100]] * 2, atol=5)


def test_16_bits_survive_resizing(tmp_path):
    image = read_image(save(tmp_path / "a.png", "I;16", 1000), (3, 4, 4))
    assert_allclose(image, np.full((3, 4, 4), 1000 / 65535), rtol=1e-6)


@pytest.mark.parametrize("declared", [(7,), (2, 4, 4)])
def test_an_input_that_is_no_image_is_told_what_to_declare(mixed, declared):
    with pytest.raises(DataError, match=r"declare \[H, W\]"):
        load(mixed, shape=declared)


@pytest.mark.parametrize("length", [0, 20, 45])
def test_a_cut_image_is_named(tmp_path, length):
    path = save(tmp_path / "a/1.png", size=(50, 50))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(DataError, match=r"1\.png: "):
        load(tmp_path)


def test_an_absurd_size_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2)
    with pytest.raises(DataError, match="too large"):
        read_image(save(tmp_path / "a.png"))
