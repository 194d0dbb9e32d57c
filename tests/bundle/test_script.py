"""The script that goes to the board answers as the check did, for every kind of model."""

import ast
import builtins
import re
import runpy
import symtable
from functools import partial

import numpy as np
import pytest
from PIL import Image

import edgeopt
from edgeopt.bundle.board.answers import Boxes
from edgeopt.bundle.board.check import by_boxes
from edgeopt.bundle.board.model import Bundle
from edgeopt.bundle.script import script
from edgeopt.data.classes import read_classes
from edgeopt.data.load import open_data
from edgeopt.data.preprocess import Preprocess
from edgeopt.demo import shapes
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.ir.builder import Builder
from edgeopt.ir.ops.names import Op
from edgeopt.ir.states import next_name
from edgeopt.runtime.litert import Runner
from tests import heads, squares
from tests.boards import Board
from tests.evaluation.detection import test_box_heads as box_heads
from tests.pipeline import colours
from tests.pipeline import test_frigate as frigate
from tests.predicting import int8
from tests.small_models import classifier, images, quick

NAMES = ['it\'s "x"\\n{0}', "two\nlines\t\x1b[2J", "'''\"\"\" blå 细胞 \udc80", "10 euro"]


def saved(folder, pictures, suffix="png"):
    paths = [folder / f"{number:03}.{suffix}" for number in range(len(pictures))]
    for path, picture in zip(paths, pictures):
        Image.fromarray(picture).save(path)
    return paths


def best(lines):
    return list({file: name for file, name, *_ in reversed(lines)}.values())[::-1]


def undefined_names(source):
    def used(scope):
        yield from (each.get_name() for each in scope.get_symbols() if each.is_global())
        for child in scope.get_children():
            yield from used(child)

    top = symtable.symtable(source, "script", "exec")
    defined = {s.get_name() for s in top.get_symbols() if s.is_assigned() or s.is_imported()}
    return set(used(top)) - defined - set(dir(builtins)) - {"__file__"}


@pytest.fixture(autouse=True)
def every_script_is_whole(tmp_path):
    yield
    for path in tmp_path.rglob("*_run.py"):
        ast.parse(source := path.read_text(encoding="utf-8"), feature_version=(3, 7))
        assert not undefined_names(source) and not re.search(r"(from|import) edgeopt", source)


def test_a_classifier_scores_what_the_report_says(tmp_path):
    x, y = shapes.draw(60, seed=8)
    large = [np.asarray(Image.fromarray(each).resize((70, 55))) for each in x]
    keywords = {"eval_data": (np.array(large), y), "labels": shapes.CLASSES, "max_drop": 50}
    board = Board(tmp_path, shapes.MODEL, shapes.draw(60, seed=5), **keywords)
    said = np.array(best(board.lines(*saved(tmp_path, large))))
    assert 100 * np.mean(said == np.take(shapes.CLASSES, y)) == pytest.approx(
        board.scores["score"], abs=1.7
    )
    model = board.imported().load(cpu=True)
    right = [model(picture)[0].index == label for picture, label in zip(large, y)]
    assert 100 * np.mean(right) == pytest.approx(board.scores["score"]) and board.passes()
    assert (tmp_path / "shapes_labels.txt").read_text().split() == list(shapes.CLASSES)
    assert not re.search("mapgi|survivors|ImageDraw|padded", board.script.read_text(), re.I)


def test_names_stay_text(tmp_path):
    x, y = colours.draw(80)
    board = Board(tmp_path, colours.classifier(), (x, y), '-a b\'"""{x}é', labels=NAMES)
    model = board.imported().load()
    assert [model(each)[0].name for each in x[:4]] == NAMES
    np.save(tmp_path / "four.npy", x[:4])
    lines = board.lines(tmp_path / "four.npy", "--threshold=1")
    assert [len(each) for each in lines] == [3] * 4 and lines[1][1] == r"two\nlines\t\x1b[2J"
    assert board.run(tmp_path / "four.npy", env={"LC_ALL": "C"}).returncode == 0
    listed = read_classes(next(tmp_path.glob("*_labels.txt"))).names
    assert listed == edgeopt.load(board.result.tflite).graph.source.classes
    assert len(listed) == 4 and listed[::3] == tuple(NAMES[::3])


@pytest.mark.parametrize(
    ("last", "target"), [(None, "edgetpu"), (Op.ARG_MAX, "edgetpu"), (Op.LOG_SOFTMAX, "dpu")]
)
def test_any_form_of_classes_is_read(tmp_path, last, target):
    x, y = colours.draw(80)
    board = Board(tmp_path, colours.classifier("caffe", last=last), (x, y), target=target)
    assert best(board.lines(*saved(tmp_path, x[:8]))) == list(map(str, y[:8]))
    assert not list(tmp_path.glob("*_labels.txt")) and board.passes()


def test_several_labels_or_none(tmp_path, rng):
    b, truth = Builder(), rng.integers(2, size=(80, 3))
    x = b.dense(b.mean(b.input((1, 4, 4, 3)), (1, 2)), np.eye(3) / 10, [-12.5] * 3)
    pixels = (rng.integers(100, size=(80, 4, 4, 3)) + 150 * truth[:, None, None]).astype(np.uint8)
    keywords = {"preprocess": "0..255", "labels": list("rgb")}
    board = Board(tmp_path, b.graph(b.op(Op.LOGISTIC, x)), (pixels, truth), **keywords)
    model = board.imported().load()
    for picture, wanted in zip(pixels, truth):
        assert {each.index for each in model(picture)} == set(np.flatnonzero(wanted))
    assert "Nothing found" in board.run(*saved(tmp_path, [0 * pixels[0]])).stderr


def identity(side=16, channels=3):
    b = Builder()
    x = b.input((1, side, side, channels))
    return b.graph(b.conv(x, np.eye(channels)[:, None, None]))


def odd_files(folder, rng):
    photo = Image.fromarray(rng.integers(0, 256, (9, 14, 3), np.uint8)).resize((403, 290))
    deep = Image.fromarray(np.asarray(photo)[:50, :31, 0].astype(np.uint16) * 200)
    (exif := Image.Exif())[274] = 6
    photo.save(folder / "turned.jpg", exif=exif)
    photo.save(folder / "turned.png", exif=exif)
    photo.resize((9, 7)).convert("P").save(folder / "small.gif")
    photo.convert("CMYK").save(folder / "ink.jpg")
    photo.convert("LA").save(folder / "alpha.png")
    photo.convert("F").save(folder / "floats.tif")
    for suffix in ("png", "tif", "pgm"):
        deep.save(folder / f"deep.{suffix}")
    levels = (np.asarray(deep) // 16).astype(">u2")
    (folder / "twelve.pgm").write_bytes(b"P5 31 50 4095\n" + levels.tobytes())
    return sorted(folder.iterdir())


@pytest.mark.parametrize(
    ("steps", "channels"),
    [
        ("resize=bilinear", 3),
        ("pad,fill=114,resize=opencv", 3),
        ("window=20..9000,crop,resize=lanczos", 1),
        ("saturate,top-left,resize=nearest", 1),
        ("stretch,mapgi,crop", 3),
    ],
)
def test_a_frame_is_fitted_as_in_calibration(tmp_path, rng, steps, channels):
    (folder := tmp_path / "files").mkdir()
    paths, model = odd_files(folder, rng), identity(channels=channels)
    data = rng.integers(0, 256, (40, 16, 16, channels), np.uint8)
    board = Board(tmp_path, model, data, preprocess=f"{steps},0..255", task="other", min_snr=0)
    board.lines(*paths, "--save", tmp_path)
    fitted = open_data(paths, [model.inputs[0].shape], []).with_preprocess(Preprocess.parse(steps))
    for path, sample in zip(paths, fitted, strict=True):
        (wanted,) = Runner(board.result.tflite)(np.rint(sample[0]).astype(np.uint8))
        found = np.load(tmp_path / f"{path.name}.npz")["arr_0"]
        assert np.abs(found - wanted).mean() < (0.5 if path.suffix == ".jpg" else 0.02), path.name


def test_a_segmenters_mask_lies_on_the_frame(tmp_path, rng):
    b, masks = Builder(), rng.integers(3, size=(60, 2, 4)).repeat(16, 1).repeat(16, 2)
    scores = b.op(Op.SOFTMAX, b.conv(b.input((1, 16, 16, 3)), np.eye(3)[:, None, None], [9, 0, 0]))
    frames = (200 * np.eye(3)[masks] + rng.integers(50, size=(60, 32, 64, 3))).astype(np.uint8)
    keywords = {"preprocess": "pad,0..255", "labels": ["none", "green", "blue"]}
    board = Board(tmp_path, b.graph(scores), (frames, masks), **keywords)
    model = board.imported().load()
    assert board.scores["score"] == 100 and board.passes()
    np.testing.assert_array_equal([model(each) for each in frames], masks)
    areas = {
        name: area
        for _, name, area in board.lines(*saved(tmp_path, frames[:1]), "--save", tmp_path)
    }
    assert areas == {keywords["labels"][n]: f"{(masks[0] == n).sum()} pixels" for n in (1, 2)}
    drawn = np.asarray(Image.open(tmp_path / "000.png.png"))
    np.testing.assert_array_equal((drawn != frames[0]).any(axis=2), masks[0] > 0)


def finds_the_squares(board, folder):
    """In JPEGs that are large enough to be decoded at half their size."""
    pictures, truths = squares.draw(4, seed=9)
    paths = saved(folder, [each.repeat(12, 0).repeat(12, 1) for each in pictures], "jpg")
    lines = board.lines(*paths, "--save", folder)
    for path, truth in zip(paths, truths):
        rows = [(*box, name) for file, name, _, *box in lines if file == str(path)]
        found = np.array(rows, float) / [12, 12, 12, 12, 1]
        np.testing.assert_allclose(
            found[found[:, 0].argsort()], truth[truth[:, 0].argsort()], atol=0.3
        )
        assert Image.open(f"{path}.png").size == (768, 576)
    return board.passes()


@pytest.mark.parametrize("model", [squares.yolo, partial(squares.pair, "0..255,bgr")])
def test_a_detectors_boxes_lie_on_the_frame(tmp_path, model):
    board = Board(tmp_path, write_tflite(model()), squares.draw(80), max_drop=9)
    assert board.scores["score"] > 99 and finds_the_squares(board, tmp_path)


@pytest.mark.parametrize("case", box_heads.CASES)
def test_every_head_can_be_excerpted(case, tmp_path):
    (head, *_), outputs = box_heads.heads_for(box_heads.CASES[case][1])
    bundle = Bundle("", [], Boxes(head, "abc", 0), "", partial(by_boxes, head=head, others=[]))
    (path := tmp_path / "head_run.py").write_bytes(script(bundle, "unchecked"))
    copy = runpy.run_path(str(path))["this_bundle"]().answers.head
    assert copy.detections(outputs)[0] == pytest.approx(box_heads.WANTED, abs=1e-4)


def test_a_users_decoder_goes_along_if_it_is_a_file(tmp_path):
    (file := tmp_path / "it's mine.py").write_text(
        "import numpy as np\n"
        "def boxes(outputs):\n"
        "    starts = 8 * np.indices((8, 8)).reshape(2, -1)[::-1].T\n"
        "    return np.hstack([starts, starts + 16]), outputs[0].reshape(-1, 2)\n"
    )
    model, data = write_tflite(squares.unknown()), squares.draw(80)
    board = Board(tmp_path, model, data, decode=f"{file}:boxes", max_drop=9)
    file.unlink()
    assert finds_the_squares(board, tmp_path)
    board = Board(tmp_path, model, data, decode=squares.decode, max_drop=9)
    assert "no-decoder" in board.codes and not list(tmp_path.glob("*_decoder.py"))
    assert board.imported().load()(data[0][0])[0].shape == (1, 8, 8, 2)


def test_frigates_form_is_read_as_frigate_reads_it(tmp_path):
    pictures = [frigate.square(number)[0] for number in range(40)]
    keywords = {"for_": "frigate", "labels": frigate.NAMES, "preprocess": "0..1", "max_drop": 50}
    board = Board(tmp_path, frigate.yolo(), np.array(pictures), **keywords)
    wanted = [frigate.NAMES[frigate.square(number)[-1]] for number in range(3)]
    assert best(board.lines(*saved(tmp_path, pictures[:3]))) == wanted and board.passes()
    assert len({each["name"] for each in board.report["files"]}) == len(board.report["files"])


def test_an_ssd_that_came_quantized_gives_boxes_without_data(tmp_path):
    ssd = edgeopt.rewrite(heads.with_postprocess(), **quick(data=heads.pixels(), max_drop=100))
    board = Board(tmp_path, ssd.tflite, labels=list("abc"))
    lines = board.lines(*saved(tmp_path, heads.pixels(1)))
    assert lines and all(name in "abc" and len(numbers) == 5 for _, name, *numbers in lines)
    assert board.passes()


def test_an_int8_or_float_input_of_a_repaired_file_is_scaled(tmp_path):
    x, y = colours.draw(80)
    graph = edgeopt.rewrite(colours.classifier("-1..1"), (x, y), quantize="minmax").graph
    (edge,) = graph.consumers(graph.inputs[0])
    signed = graph.between([edge.output], graph.outputs)
    b = Builder(signed.values)
    floats = b.input((1, 8, 8, 3), "floats")
    nodes = [type(edge)(Op.QUANTIZE, (floats,), edge.outputs), *signed.nodes]
    for model in (signed, type(graph)(tuple(nodes), (floats,), graph.outputs)):
        for data in (None, (x, y)):
            board = Board(tmp_path, write_tflite(model), data, preprocess="-1..1")
            assert [board.imported().load()(each)[0].index for each in x[:8]] == list(y[:8])


def test_plain_numbers_are_quantized_and_score_what_the_report_says(tmp_path, rng):
    b, weights, x = Builder(), rng.normal(size=(2, 5)), rng.normal(3, 2, (300, 5))
    test = x[200:], x[200:] @ weights.T
    board = Board(tmp_path, b.graph(b.dense(b.input((1, 5)), weights)), x[:200], eval_data=test)
    np.savez(tmp_path / "test.npz", x=test[0], y=test[1])
    said = np.array([each.split() for *_, each in board.lines(tmp_path / "test.npz")], float)
    error = pytest.approx(board.scores["mean_absolute_error"], rel=0.05)
    assert np.abs(said - test[1]).mean() == error and board.passes()
    np.save(tmp_path / "nan.npy", np.full(5, np.nan))
    for bad, why in (("nan.npy", "NaN"), (*saved(tmp_path, images(1)), "array"), ("no.npy", "No")):
        done = board.run("--cpu", tmp_path / bad)
        assert done.returncode == 2 and why in done.stderr and "Traceback" not in done.stderr


def test_float_arrays_and_pixels_give_the_same(tmp_path):
    x, y = colours.draw(80)
    floats = Preprocess.parse("torch").apply(x)
    board = Board(tmp_path, colours.classifier("torch"), (floats, y), preprocess="torch")
    model = board.imported().load()
    for given in (floats[1], floats[1].transpose(2, 0, 1), Image.fromarray(x[1])):
        np.testing.assert_array_equal(model.outputs(given), model.outputs(x[1]))
    with pytest.raises(Exception, match="not an image of uint8"):
        Board(tmp_path, colours.classifier("torch"), (x, y)).imported().load()(floats[1])


def test_several_inputs_and_outputs(tmp_path, rng):
    b, (x, y), numbers = Builder(), colours.draw(80), rng.normal(size=(80, 2)).astype(np.float32)
    age, image = b.input((1, 2), "age"), b.input((1, 8, 8, 3), "image")
    graph = b.graph(b.dense(age, 2 * np.eye(2)), b.op(Op.SOFTMAX, colours.logits(b, image, "0..1")))
    board = Board(tmp_path, graph, ((numbers, x), y), preprocess="0..1")
    np.save(tmp_path / "age.npy", numbers[2])
    np.savez(tmp_path / "both.npz", image=x[2], age=numbers[2])
    for files in ([tmp_path / "age.npy", *saved(tmp_path, x[2:3])], [tmp_path / "both.npz"]):
        first, *_, last = board.lines(*files)
        assert first[1] == "2"
        np.testing.assert_allclose(np.array(last[2].split(), float), 2 * numbers[2], atol=0.1)
    assert "one each for age, image" in board.run(tmp_path / "age.npy").stderr and board.passes()


def test_a_state_is_carried_until_it_is_reset(tmp_path, rng):
    b = Builder()
    x, state = b.input((1, 2), "x"), b.input((1, 2), "sum")
    total = b.add(x, b.mul(state, 0.5))
    graph = b.graph(b.mul(total, 2.0), total)
    graph = graph.substitute({total: type(total)(next_name("sum"), total.shape)})
    board = Board(tmp_path, graph, rng.uniform(0, 1, (200, 2)), task="other")
    model, step = board.imported().load(), np.full(2, 0.6)
    assert [model(step)[0][0, 0] for _ in range(3)] == pytest.approx([1.2, 1.8, 2.1], abs=0.05)
    model.reset()
    assert model(step)[0][0, 0] == pytest.approx(1.2, abs=0.05) and board.passes()


def test_a_clip_is_taken_in_the_originals_shape(tmp_path, rng):
    b = Builder()
    frames = b.transpose(b.input((1, 3, 2, 6, 6)), (0, 2, 3, 4, 1))
    graph = b.graph(b.mean(b.reshape(frames, (1, 2, 36, 3)), (2,)))
    clips = rng.integers(0, 256, (60, 3, 2, 1, 1), np.uint8).repeat(6, 3).repeat(6, 4)
    board = Board(tmp_path, graph, clips, preprocess="0..1", task="other")
    np.save(tmp_path / "clips.npy", clips[:2])
    said = np.array([each.split() for *_, each in board.lines(tmp_path / "clips.npy")], float)
    wanted = clips[:2, ..., 0, 0].transpose(0, 2, 1).reshape(2, -1) / 255
    np.testing.assert_allclose(said, wanted, atol=0.02)
    found = board.imported().load()(clips[0] / 255)
    np.testing.assert_allclose(found[0].ravel(), wanted[0], atol=0.02)


def test_a_file_that_cannot_run_here_gets_no_script(tmp_path):
    graph = int8(classifier(activation=Op.RELU))
    last = graph.nodes[-1]
    odd = type(last)(
        "CUSTOM", last.inputs, last.outputs, {"custom_code": "mine", "custom_options": b"x"}
    )
    result = edgeopt.rewrite(graph.with_nodes([*graph.nodes[:-1], odd]), target="cpu")
    result.save(tmp_path)
    assert "No script" in result.report["notes"][-1] and not list(tmp_path.glob("*.py"))
