"""What a written file says of itself, as flatbuffers' own reader and `eval` find it."""

import io
import zipfile

import flatbuffers
import numpy as np
import pytest
import tflite

import edgeopt
from edgeopt.errors import ModelError
from edgeopt.formats.tflite.writer import write_tflite
from tests import squares
from tests.pipeline import colours

NAMES = ["dark", "it's\nbrown", "blå", "grey"]


def at(table, slot):
    return table.Offset(4 + 2 * slot)


def child(table, slot, item=None):
    place = (
        table.Pos + at(table, slot) if item is None else table.Vector(at(table, slot)) + 4 * item
    )
    return flatbuffers.Table(table.Bytes, table.Indirect(place))


def subgraph_metadata(content):
    model = tflite.Model.GetRootAs(content)
    entries = {
        each.Name(): each.Buffer() for each in map(model.Metadata, range(model.MetadataLength()))
    }
    data = model.Buffers(entries[b"TFLITE_METADATA"]).DataAsNumpy().tobytes()
    assert data[4:8] == b"M001"
    return child(flatbuffers.Table(data, int.from_bytes(data[:4], "little")), 3, 0)


@pytest.mark.parametrize(
    ("scaling", "stated"), [("0..1", (0, 255)), ("-1..1", (127.5, 127.5)), ("torch", (0, 1))]
)
def test_the_file_has_its_normalization_and_labels(scaling, stated):
    keywords = {"preprocess": scaling, "labels": NAMES, "quantize": "minmax"}
    content = edgeopt.rewrite(colours.classifier(scaling), colours.draw(80), **keywords).tflite
    about = subgraph_metadata(content)
    options, floats = (
        child(child(child(about, 2, 0), 4, 0), 1),
        flatbuffers.number_types.Float32Flags,
    )
    assert tuple(options.GetVectorAsNumpy(floats, at(options, n)).item() for n in (0, 1)) == stated
    file = child(child(about, 3, 0), 6, 0)
    labels = zipfile.ZipFile(io.BytesIO(content)).read(file.String(file.Pos + at(file, 0)).decode())
    assert labels.decode().splitlines() == ["dark", "it's brown", "blå", "grey"]


@pytest.fixture(scope="module")
def letterboxed():
    model, option = write_tflite(squares.yolo()), "pad,fill=100,top-left,resize=opencv,0..1"
    return model, edgeopt.rewrite(model, squares.draw(60), preprocess=option, quantize="minmax")


@pytest.mark.parametrize(
    ("asked", "used"),
    [
        (None, "pad,fill=100,top-left,resize=tensorflow,0..1"),
        ("0..1,resize=bilinear", "pad,fill=100,top-left,0..1"),
        ("squash", "squash,resize=tensorflow,0..1"),
    ],
)
def test_eval_fits_frames_as_the_file_records(letterboxed, asked, used):
    model, result = letterboxed
    for against in (None, model):
        found = edgeopt.evaluate(result.tflite, squares.draw(8, seed=3), against, preprocess=asked)
        assert found.report["preprocessing"]["option"] == used


def test_a_damaged_record_is_an_error(letterboxed):
    content = letterboxed[1].tflite.replace(b"fill=100", b"fill=999")
    with pytest.raises(ModelError, match="edgeopt_host_steps is damaged"):
        edgeopt.evaluate(content, np.array(squares.draw(2)[0]))
