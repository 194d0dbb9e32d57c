import numpy as np
import pytest
from PIL import Image

from edgeopt.data import mapgi
from edgeopt.data.load import open_data
from edgeopt.data.preprocess import Preprocess
from edgeopt.errors import DataError

PIXEL = np.array([[[255, 51, 0]]], np.uint8)
TORCH = [(1 - 0.485) / 0.229, (0.2 - 0.456) / 0.224, -0.406 / 0.225]
SPELLINGS = [
    ("raw", [255, 51, 0]),
    ("0..1", [1, 0.2, 0]),
    ("TF", [1, -0.6, -1]),
    ("-0.5..0.5", [0.5, -0.3, -0.5]),
    ("bgr,-1..1", [-1, -0.6, 1]),
    ("imagenet", TORCH),
    ("mean=0.485,0.456,0.406,std=0.229,0.224,0.225", TORCH),
    ("mean=[0.485, 0.456, 0.406] std=[0.229, 0.224, 0.225]", TORCH),
    ("transforms.Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])", TORCH),
    ("Normalize((0.5,), (0.5,))", [1, -0.6, -1]),
    ("Normalize(0, 1)", [1, 0.2, 0]),
    ("mean=127.5,std=127.5", [1, -0.6, -1]),
    ("0..255,mean=1,std=0.5", [508, 100, -2]),
    ("mean=1,2,3", [254, 49, -3]),
    ("caffe", [-103.939, 51 - 116.779, 255 - 123.68]),
    ("caffe,rgb", [255 - 103.939, 51 - 116.779, -123.68]),
]


@pytest.mark.parametrize(("text", "expected"), SPELLINGS)
def test_text_gives_the_scaling(text, expected):
    preprocess = Preprocess.parse(text)
    np.testing.assert_allclose(preprocess.apply(PIXEL).ravel(), expected, atol=1e-4)
    np.testing.assert_allclose(preprocess.undo(preprocess.apply(PIXEL)), PIXEL, atol=1e-3)


@pytest.mark.parametrize(
    "text", [*dict(SPELLINGS), "mapgi", "window=-1000..400,saturate,pad,resize=bicubic,0..1"]
)
def test_its_own_text_reads_back(text):
    assert Preprocess.parse(str(Preprocess.parse(text))) == Preprocess.parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "tensorflow",
        "0..1,torch",
        "1..0",
        "std=0",
        "mean=x",
        "mean=1,2,std=1,2,3",
        "resize=x",
        "a=1",
    ],
)
def test_bad_text_is_refused(text):
    with pytest.raises(DataError, match="--preprocess"):
        Preprocess.parse(text)


def test_steps_alone_leave_the_scaling_open():
    assert Preprocess.parse("mapgi").auto
    assert not Preprocess.parse("mapgi,0..255").auto
    assert len(Preprocess.parse("saturate,caffe").host_steps) == 2


def prepared(image, text, shape):
    data = open_data(image[None], [(1, *shape)])
    return data.with_preprocess(Preprocess.parse(text))[0][0]


def test_saturation_clips_one_percent_at_each_end():
    image = np.arange(10_000, dtype=np.uint16).reshape(100, 100, 1)
    pixels = prepared(image, "saturate", (100, 100, 1))
    assert (pixels == 0).sum() == (pixels == 255).sum() == 100
    assert pixels.flat[5000] == pytest.approx(127.5, abs=0.1)


def test_a_window_maps_stored_values_to_pixels():
    image = np.tile(np.array([0, 1000, 1500, 2000, 4000], np.uint16), (5, 1))[..., None]
    assert prepared(image, "window=1000..2000,0..1", (5, 5, 1))[0, :, 0].tolist() == [
        0,
        0,
        0.5,
        1,
        1,
    ]


@pytest.mark.parametrize("method", ["bilinear", "nearest", "bicubic"])
def test_resizing_is_pillows(rng, method):
    image = rng.integers(0, 256, (37, 23, 3), np.uint8)
    expected = Image.fromarray(image).resize((10, 12), Image.Resampling[method.upper()])
    np.testing.assert_array_equal(prepared(image, f"resize={method}", (12, 10, 3)), expected)


@pytest.mark.parametrize("name", ["tensorflow", "tf", "opencv"])
@pytest.mark.parametrize("sides", [(37, 23), (5, 40), (12, 10)])
def test_one_filter_is_tensorflows(rng, name, sides):
    import tensorflow as tf

    image = rng.integers(0, 256, (*sides, 3), np.uint8)
    found = prepared(image, f"resize={name}", (12, 10, 3))
    np.testing.assert_allclose(found, tf.image.resize(image, (12, 10)), atol=0.501)


def test_a_filter_that_skips_pixels_gets_all_of_a_large_jpeg(rng, tmp_path):
    Image.fromarray(rng.integers(0, 256, (160, 160, 3), np.uint8)).save(tmp_path / "a.jpg")
    data = open_data(tmp_path, [(1, 8, 8, 3)], [(1, 2)])
    (found,) = data.with_preprocess(Preprocess.parse("resize=nearest"))[0]
    np.testing.assert_array_equal(found, np.asarray(Image.open(tmp_path / "a.jpg"))[10::20, 10::20])


@pytest.mark.parametrize(("step", "width"), [("crop", 8), ("pad", 4)])
def test_masks_follow_cropping_and_padding(step, width):
    mask = np.zeros((1, 8, 16), np.uint8)
    mask[..., 4:12] = 1
    data = open_data((mask * 200, mask), [(1, 8, 8, 1)], [(1, 8, 8, 1)])
    data = data.with_preprocess(Preprocess.parse(f"{step},resize=nearest"))
    np.testing.assert_array_equal(data[0][0][..., 0] / 200, data.target(0))
    assert data.target(0)[4].sum() == width


@pytest.mark.parametrize(
    ("text", "rows", "fill"),
    [("pad", (2, 6), 0), ("fill=114", (2, 6), 114), ("top-left,fill=7,0..255", (0, 4), 7)],
)
def test_a_letterbox_has_its_fill_and_anchor_and_the_mask_only_the_anchor(text, rows, fill):
    mask = np.ones((1, 16, 32), np.uint8)
    data = open_data((mask * 200, mask), [(1, 8, 8, 1)], [(1, 16, 16, 3)])
    other = data.with_preprocess(Preprocess.parse("fill=1"))
    other[0], other.target(0)  # which the shared cache now holds
    data = data.with_preprocess(Preprocess.parse(text))
    inside = np.isin(np.indices((8, 8))[0], range(*rows))
    np.testing.assert_array_equal(data[0][0][..., 0], np.where(inside, 200, fill))
    np.testing.assert_array_equal(data.target(0), inside.repeat(2, 0).repeat(2, 1))


def test_letterbox_words_read_back_and_exclude_other_fits():
    letterbox = Preprocess.parse("top-left,0..1,fill=114")
    assert str(letterbox) == "pad,fill=114,top-left,0..1"
    assert Preprocess.parse(str(letterbox)) == letterbox
    assert "114, below and to the right" in letterbox.host_steps[0]
    for text in ("squash,pad", "squash,crop", "crop,fill=3", "fill=256", "fill=-1", "fill=1,2,3"):
        with pytest.raises(DataError, match="--preprocess"):
            Preprocess.parse(text)


def test_squash_changes_no_pixel(rng):
    image = rng.integers(0, 256, (37, 23, 3), np.uint8)
    plain, squashed = (prepared(image, text, (8, 8, 3)) for text in ("raw", "squash,raw"))
    np.testing.assert_array_equal(plain, squashed)


@pytest.fixture
def endoscopy(rng):
    frame = np.zeros((120, 160, 3), np.uint8)
    frame[10:110, 20:150] = rng.integers(-9, 9, (100, 130, 3)) + np.array([200, 140, 120])
    frame[80:110, 20:55] = (20, 150, 120)
    frame[90:95, 30:40] = 220  # the drawing in the box
    return frame


def test_mapgi_masks_the_box_crops_borders_and_levels_brightness(endoscopy):
    enhanced, _ = mapgi.enhance(endoscopy)
    assert enhanced.shape == (100, 130, 3)
    assert not enhanced[72:, :33].any()
    assert mapgi.luminance(enhanced).mean() == pytest.approx(90, abs=1.1)
    red_minus_green = np.subtract(enhanced[:60, :, 0], enhanced[:60, :, 1], dtype=int)
    assert red_minus_green.mean() == pytest.approx(60, abs=1)


def test_mapgi_low_pass_has_the_published_kernel():
    impulse = np.zeros((3, 3))
    impulse[1, 1] = 1.8
    np.testing.assert_allclose(mapgi.low_passed(impulse), [[0.1] * 3, [0.1, 1, 0.1], [0.1] * 3])


@pytest.mark.parametrize("level", [0, 255])
def test_mapgi_ends_on_a_blank_frame(level):
    assert (prepared(np.full((9, 9, 3), level, np.uint8), "mapgi", (8, 8, 3)) == level).all()


@pytest.mark.parametrize("text", ["std=1e-40", "1e30..1e38", "mean=1e40"])
def test_a_scaling_that_float32_cannot_hold_is_refused(text):
    with pytest.raises(DataError, match="beyond"):
        Preprocess.parse(text)
