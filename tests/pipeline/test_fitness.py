"""Data that could not show a bad file must not pass one, and little good data must."""

import numpy as np
import pytest
from click.testing import CliRunner

import edgeopt
from edgeopt.cli.main import edgeopt as command
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.ir.builder import Builder
from edgeopt.ir.ops.names import Op
from edgeopt.passes.quantize.methods import Quantizer
from edgeopt.pipeline.checking import Check
from tests.pipeline.colours import accuracy, classifier, draw, outputs


def rewritten(data, graph=None, **keywords):
    return edgeopt.rewrite(graph or classifier(), data, **{"preprocess": "0..1", **keywords})


def rungs(result):
    return [rung["name"] for rung in result.report["quantization"]["rungs"]]


def defect_detector():
    b = Builder()
    x = b.conv(
        b.input((1, 8, 8, 1)), np.ones((1, 1, 1, 1)), [-0.45], fused_activation_function="RELU"
    )
    return b.graph(b.op(Op.LOGISTIC, b.dense(b.op(Op.REDUCE_MAX, x, b.ints([1, 2])), [[60]], [-6])))


def parts(rng, count, defects):
    pixels = rng.integers(60, 120, (count, 8, 8, 1), np.uint8)
    pixels[:defects, 3, 3] = rng.integers(200, 256, (defects, 1))
    return pixels, (np.arange(count) < defects).astype(int)


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("defects", [0, 1, 3])
def test_a_detector_whose_finding_is_all_but_absent_is_not_verified(rng, defects, labelled):
    data = parts(rng, 1200, defects)
    result = rewritten(data if labelled else data[0], defect_detector(), labels=["good", "defect"])
    assert (result.verdict, rungs(result)) == ("unverified", ["tuned"])
    assert "still finds class 'defect'" in result.report["reason"]


def test_the_check_grows_until_it_holds_enough_of_a_rare_class(rng):
    result = rewritten(parts(rng, 6000, 48), defect_detector())
    assert (result.verdict, result.report["accuracy"]["samples"]) == ("passed", 2500)
    assert (outputs(result.tflite, parts(rng, 50, 50)[0]) > 0.5).all()


@pytest.mark.parametrize("task", [None, "other"])
@pytest.mark.parametrize("scenes", [0, 1, 8])
def test_black_frames_and_frames_of_a_few_scenes_are_not_verified(rng, scenes, task):
    frames = np.resize(draw(scenes)[0] if scenes else 1, (900, 8, 8, 3))
    frames = (frames + rng.integers(-1, 2, frames.shape)).clip(0).astype(np.uint8)
    result = rewritten(frames, task=task, min_snr=-30)
    assert result.verdict == "unverified"
    assert f"only {max(scenes, 1)} distinct scene" in result.report["reason"]


def test_samples_of_one_class_are_not_verified():
    result = rewritten(draw(300, classes=[2])[0], labels=[*"abcd"])
    assert result.verdict == "unverified" and "answers 'c' in 300 of 300" in result.report["reason"]


def test_an_original_near_chance_is_not_verified(rng):
    pixels, labels = draw(300)
    result = rewritten((pixels, rng.permutation(labels)))
    assert result.verdict == "unverified" and "near chance" in result.report["reason"]


@pytest.mark.parametrize("labelled", [True, False])
def test_a_class_that_calibration_never_saw_is_named(labelled):
    data = draw(300, classes=[0, 1, 3])
    result = rewritten(data if labelled else data[0], labels=[*"abcd"])
    assert "Calibration never saw the class 'c'." in " ".join(result.report["notes"])


@pytest.mark.parametrize(
    ("count", "flags", "name", "status"),
    [
        (1, [], "m_int8.unverified.tflite", 1),
        (8, [], "m_int8.unverified.tflite", 1),
        (31, [], "m_int8.unverified.tflite", 1),
        (32, [], "m_int8.tflite", 0),
        (100, [], "m_int8.tflite", 0),
        (100, ["--strict"], "m_int8.tflite", 1),
        (300, ["--strict"], "m_int8.tflite", 0),
        (100, ["--task", "other", "--min-snr", "90"], "m_int8.rejected.tflite", 1),
        (40, ["--max-drop", "0"], "m_int8.unverified.tflite", 1),
    ],
)
def test_names_and_exit_codes(tmp_path, count, flags, name, status):
    (tmp_path / "m.tflite").write_bytes(write_tflite(classifier()))
    np.save(tmp_path / "x.npy", draw(count)[0])
    paths = [tmp_path / "m.tflite", "--data", tmp_path / "x.npy", "-o", tmp_path / "out"]
    words = ["rewrite", *map(str, paths), "--preprocess", "0..1", "--quantize", "tuned", *flags]
    done = CliRunner().invoke(command, [*words, "--no-compile"], catch_exceptions=False)
    assert [path.name for path in (tmp_path / "out").glob("*.tflite")] == [name]
    assert done.exit_code == status
    assert ("do not ship" in done.stdout) == (name != "m_int8.tflite")


def test_short_data_all_calibrates_and_all_checks():
    result = rewritten(draw(120))
    calibration, checked = result.report["calibration"], result.report["accuracy"]
    assert (calibration["samples"], calibration["by_turns"], checked["samples"]) == (120, True, 120)
    assert (result.verdict, accuracy(result)) == ("inconclusive", 100)


def test_a_file_that_is_good_only_on_its_own_calibration_samples_is_caught_by_turns():
    b = Builder()
    graph = b.graph(b.mul(b.dense(b.input((1, 2)), np.eye(2)), 2.0))
    data = np.random.default_rng(0).normal(size=(64, 2)).astype(np.float32)
    data[0] = 8  # whichever half lacks it, clips it
    assert (
        edgeopt.evaluate(
            result := edgeopt.rewrite(graph, data, quantize="minmax"), data, graph
        ).report["accuracy"]["verdict"]
        == "passed"
    )
    assert result.verdict == "unverified" and "each half" in result.report["reason"]


@pytest.mark.parametrize("count", [150, 900])
def test_auto_climbs_on_whatever_the_final_check_holds_against_the_file(monkeypatch, count):
    """Only the final check's samples show the fault, and training mends it."""

    def train(self, seconds):
        mended.append(seconds)
        return 0.0, self.best

    def score(_, outputs):
        is_int8 = np.allclose(outputs[0] * 256, np.rint(outputs[0] * 256))
        return 100 - 1.5 * (is_int8 and not mended)

    mended = []
    monkeypatch.setattr(Quantizer, "train", train)
    result = rewritten(draw(count), metric=score)
    assert (rungs(result), result.report["accuracy"]["drop"]) == (["tuned", "qat"], 0)
    assert result.verdict in ("passed", "inconclusive")
    assert "The final check saw 2 files" in " ".join(result.report["notes"])


def test_a_file_that_the_compiler_would_refuse_does_not_get_the_plain_name(tmp_path):
    b = Builder()
    x = b.conv(b.input((1, 8, 8, 3)), np.eye(3).reshape(3, 1, 1, 3))
    graph = b.graph(b.conv(b.op(Op.GELU, x), np.ones((1, 1, 1, 3))))
    refused = rewritten(draw(60)[0], graph, skip_passes="approximate-gelu")
    on_cpu = rewritten(draw(60)[0], graph, target="cpu")
    assert (refused.verdict, refused.withheld, on_cpu.withheld) == ("passed", True, False)
    assert refused.save(tmp_path)[0].name == "model_int8.rejected.tflite"


def by_brightness(weights, bias, last=Op.SOFTMAX):
    b = Builder()
    mean = b.mean(b.conv(b.input((1, 8, 8, 1)), np.ones((1, 1, 1, 1))), (1, 2))
    return b.graph(b.op(last, b.dense(mean, weights, bias)))


def test_a_class_that_no_sample_shows_and_the_file_has_lost_is_not_verified(rng):
    graph = by_brightness([[-40], [0], [40]], [8, 0, -20])

    def frames(levels):
        noise = rng.integers(-20, 21, (300, 8, 8, 1))
        return (np.resize(levels, 300)[:, None, None, None] + noise).astype(np.uint8)

    lacking, whole = (rewritten(frames(each), graph) for each in ([25, 80], [25, 80, 220]))
    assert not (outputs(lacking.tflite, frames([220])).argmax(axis=1) == 2).any()
    assert lacking.verdict == "unverified" and "class '2'" in lacking.report["reason"]
    assert whole.verdict == "passed"


def test_a_held_out_part_that_is_too_small_joins_the_rest(tmp_path):
    (x, y), (x_val, y_val) = draw(120), draw(30, seed=1)
    np.savez(tmp_path / "d.npz", x_train=x, y_train=y, x_val=x_val, y_val=y_val)
    result = rewritten(tmp_path / "d.npz")
    assert (result.verdict, result.report["accuracy"]["samples"]) == ("inconclusive", 150)


def test_an_original_near_chance_is_not_verified_by_a_users_metric_either(rng):
    pixels, labels = draw(300)
    result = rewritten((pixels, rng.permutation(labels)), metric=lambda *_: 50.0)
    assert result.verdict == "unverified" and "near chance" in result.report["reason"]


def test_nothing_trains_where_half_of_the_data_could_not_judge_it():
    assert rungs(rewritten(draw(40)[0], max_drop=0)) == ["tuned"]


@pytest.mark.parametrize(("samples", "is_halved"), [(60, False), (70, True)])
def test_only_many_calibration_samples_are_halved_for_turns(monkeypatch, samples, is_halved):
    by_turns, halves = Check.by_turns, []
    monkeypatch.setattr(Check, "by_turns", lambda *given: halves.append(given) or by_turns(*given))
    assert rewritten(draw(150), samples=samples).verdict == "inconclusive"
    assert bool(halves) == is_halved
