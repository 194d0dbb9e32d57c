import errno
import io
import shutil
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image

from edgeopt.data.load import open_data
from edgeopt.data.preprocess import Preprocess
from edgeopt.errors import DataError, EdgeoptError
from tests.samples import GREY, for_classifier, for_segmenter, save

SUFFIXES = ["jpg", "png", "bmp", "tif", "lzw.tif", "webp", "gif", "ppm", "npy", "nii", "nii.gz"]


def written(path, rng):
    pixels = rng.integers(0, 256, (32, 32, 3), np.uint8)
    if ".nii" in path.name:
        nibabel.save(nibabel.Nifti1Image(pixels, np.eye(4)), path)
    elif path.suffix == ".npy":
        np.save(path, pixels)
    else:
        save(path, pixels, **({"compression": "tiff_lzw"} if "lzw" in path.name else {}))
    return path


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.9])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_files_that_were_cut_short_are_named_on_opening(tmp_path, rng, suffix, share):
    _, *broken = (written(tmp_path / f"{name}.{suffix}", rng) for name in "abc")
    for path in broken:
        path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(DataError, match=rf"b\.{suffix}(?s:.*)c\.{suffix}"):
        for_classifier(tmp_path)


@pytest.mark.parametrize("suffix", SUFFIXES[:8])
def test_opening_decodes_only_the_first_of_sound_images(tmp_path, rng, suffix, monkeypatch):
    paths = [written(tmp_path / f"{name}.{suffix}", rng) for name in "abc"]
    decoded = set()
    monkeypatch.setattr(
        "PIL.ImageOps.exif_transpose",
        lambda image, **_: decoded.add(image.filename) or image.copy(),
    )
    assert len(for_classifier(tmp_path)) == 3
    assert decoded == {str(paths[0])}


def test_an_image_with_data_after_its_end_is_sound(tmp_path, rng):
    for name in ("a.jpg", "b.png", "c.webp"):
        path = written(tmp_path / name, rng)
        path.write_bytes(path.read_bytes() + b"from a phone")
    assert len(list(for_classifier(tmp_path))) == 3


def test_an_unreadable_mask_is_named_on_opening(tmp_path):
    for n in range(200):
        save(tmp_path / "images" / f"{n}.png", 9)
        save(tmp_path / "masks" / f"{n}.png", n % 2)
    (tmp_path / "masks" / "199.png").write_text("<html>")
    with pytest.raises(DataError, match=r"199\.png"):
        for_segmenter(tmp_path, 2)


@pytest.mark.parametrize("largest", [4095, 65535])
@pytest.mark.parametrize("window", [None, (500, 3000)])
def test_a_deep_pgm_is_read_as_the_same_png_is(tmp_path, rng, largest, window):
    levels = rng.integers(1000, 4000, (8, 8), np.uint16)
    save(tmp_path / "a.png", levels)
    (tmp_path / "b.pgm").write_bytes(b"P5 8 8 %d\n" % largest + levels.astype(">u2").tobytes())
    png, pgm = open_data(tmp_path, [GREY]).with_preprocess(Preprocess(window=window))
    np.testing.assert_array_equal(pgm[0], png[0])


def test_a_deep_pgm_from_pillow_is_pixels_too(tmp_path):
    path = save(tmp_path / "a.pgm", np.full((8, 8), 257 * 9, np.uint16))
    with Image.open(path) as image:
        assert open_data([image], [GREY])[0][0].flat[0] == pytest.approx(9)


class FullDisk(io.BytesIO):
    def write(self, data):
        raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("form", ["npz", "volume", "iterable"])
def test_a_full_temporary_folder_is_named_as_the_cause(form, tmp_path, rng, monkeypatch):
    images = rng.integers(0, 256, (4, 8, 8, 3), np.uint8)
    np.savez(archive := Path(tmp_path, "a.npz"), x=images)
    sources = {"npz": archive, "volume": written(tmp_path / "a.nii", rng), "iterable": iter(images)}
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: io.BufferedRandom(FullDisk()))
    monkeypatch.setattr(shutil, "copyfileobj", lambda source, _: FullDisk().write(source.read()))
    with pytest.raises(EdgeoptError, match=r"^The temporary folder .* is full.*TMPDIR"):
        for_classifier(sources[form])
