from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import edgeopt
from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Source
from edgeopt.ir.ops.names import Op
from edgeopt.passes.lower import runnable
from edgeopt.runtime.litert import Runner
from tests.networks import Net
from tests.passes.quantize.models import lopsided, w
from tests.random_graphs import Maker
from tests.safe_ops import assert_safe


@pytest.fixture
def pixels(rng):
    return rng.integers(0, 256, (120, 12, 12, 3), np.uint8)


def image_model(channels_first=False):
    b = Builder()
    x = b.input((1, 3, 12, 12) if channels_first else (1, 12, 12, 3))
    x = b.transpose(x, (0, 2, 3, 1)) if channels_first else x
    return b.graph(b.conv(b.op(Op.RELU, b.conv(x, w(8, 3, 3, 3))), w(2, 1, 1, 8)))


def on_camera_bytes(content, frame):
    interpreter = Interpreter(model_content=content)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], frame[None])
    interpreter.invoke()
    (output,) = interpreter.get_output_details()
    scale, zero_point = output["quantization"]
    return scale * (interpreter.get_tensor(output["index"]).astype(int) - zero_point)


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("option", ["0..1", "-1..1", "torch", "caffe", "mean=-20,std=50"])
def test_the_int8_file_takes_rgb_camera_bytes(pixels, option, channels_first):
    graph = image_model(channels_first)
    result = edgeopt.rewrite(graph, pixels, preprocess=option)
    assert result.verdict == "passed"
    assert result.report["preprocessing"]["host_steps"] == []
    assert_safe(result.tflite)

    order = (2, 0, 1) if channels_first else (0, 1, 2)
    (expected,) = Runner(graph)(edgeopt.Preprocess.parse(option).apply(pixels[0]).transpose(order))
    got = on_camera_bytes(result.tflite, pixels[0])
    assert np.abs(got - expected).mean() < 0.01 * np.ptp(expected)


def test_the_input_scale_comes_from_the_preprocessing_and_not_from_dark_samples(pixels):
    (port,) = edgeopt.rewrite(image_model(), pixels // 4, preprocess="0..1").report["inputs"]
    assert (port["scale"], port["zero_point"]) == (pytest.approx(1 / 255), 0)


def test_the_same_seed_gives_the_same_bytes(pixels):
    def written(seed):
        return edgeopt.rewrite(image_model(), pixels, preprocess="0..1", seed=seed).tflite

    assert written(1) == written(1) != written(2)


def test_evaluation_data_feeds_only_the_final_figure(pixels):
    def written(held_out):
        return edgeopt.rewrite(image_model(), pixels, eval_data=held_out, preprocess="0..1")

    bright, dark = written(pixels[:60] | 128), written(pixels[:55] // 2)
    assert bright.tflite == dark.tflite
    assert (bright.report["accuracy"]["samples"], bright.report["held_out"]) == (60, True)


def test_auto_stops_at_tuned_within_the_budget_and_climbs_past_it(rng):
    data = rng.normal(size=(900, 12, 12, 3)).astype(np.float32)
    graph = lopsided(Op.RELU)

    def rungs(metric):
        result = edgeopt.rewrite(graph, data, metric=metric, time_budget=4)
        return [rung["name"] for rung in result.report["quantization"]["rungs"]]

    def distinct_values(_, outputs):  # int8 can never match it
        return len(np.unique(outputs[0][:2]))

    assert rungs(None) == ["tuned"]
    assert rungs(distinct_values) == ["tuned", "qat"]


def test_qat_takes_labels(rng):
    b = Builder()
    graph = b.graph(b.op(Op.SOFTMAX, b.dense(b.input((1, 8)), 4 * w(3, 8))))
    data = rng.normal(size=(300, 8)).astype(np.float32)
    labels = np.array([output.argmax() for (output,) in Runner(graph).map(data[:, None])])
    report = edgeopt.rewrite(graph, (data, labels), quantize="qat", time_budget=3).report
    assert report["quantization"]["rungs"][-1]["name"] == "qat"
    assert report["accuracy"]["candidate"]["score"] > 97


def test_synthetic_images_calibrate_and_are_never_called_a_check(pixels):
    b = Builder()
    stem = b.conv(b.input((1, 12, 12, 3)), w(8, 3, 3, 3))
    real = (pixels / 255).astype(np.float32)[:, None]
    seen = np.concatenate([out[0] for out in Runner(b.graph(stem)).map(real)]).reshape(-1, 8)
    normal = b.op(Op.BATCH_NORM, stem, np.ones(8), np.zeros(8), seen.mean(0), seen.var(0))
    graph = b.graph(b.conv(b.op(Op.RELU, normal), w(2, 1, 1, 8)))

    result = edgeopt.rewrite(graph, "synthetic", preprocess="0..1")
    assert (result.verdict, result.report["accuracy"]) == ("unchecked", None)
    assert "real data has not checked" in result.report["reason"]
    (expected,) = Runner(runnable(graph))(real[0, 0])
    assert np.abs(on_camera_bytes(result.tflite, pixels[0]) - expected).mean() < 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"passes": "remove-se"}, "Give --data"),
        ({"passes": "remove_se"}, "Did you mean remove-se"),
        ({"passes": "tile-upsampling:3"}, "KEY=VALUE"),
        ({"data": "synthetic"}, "trained BatchNorm"),
        ({"max_drop": float("nan")}, "--max-drop"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(options, message):
    with pytest.raises(edgeopt.EdgeoptError, match=message):
        edgeopt.rewrite(image_model(), **options)


def test_a_model_without_weights_is_tuned(pixels):
    b = Builder()
    graph = b.graph(b.pool(Op.MAX_POOL_2D, b.input((1, 12, 12, 3)), 2))
    assert edgeopt.rewrite(graph, pixels, preprocess="0..1").verdict == "passed"


@pytest.mark.parametrize("option", [None, "bgr"])
def test_bytes_that_the_model_casts_reach_the_tpu_as_they_are(pixels, option):
    b = Builder()
    floats = b.op(Op.CAST, b.input((1, 12, 12, 3), "image", np.uint8), dtype=np.float32)
    graph = b.graph(b.conv(b.mul(floats, 1 / 255), w(8, 3, 3, 3)))
    result = edgeopt.rewrite(graph, pixels, preprocess=option)
    assert_safe(result.tflite)
    (expected,) = Runner(graph)(pixels[0, ..., ::-1] if option else pixels[0])
    assert np.abs(on_camera_bytes(result.tflite, pixels[0]) - expected).max() < 0.03


def test_a_file_that_swaps_the_channels_itself_does_not_ask_the_host_to(pixels):
    first = edgeopt.rewrite(image_model(), pixels, preprocess="caffe")
    again = edgeopt.rewrite(first.tflite, pixels, preprocess="caffe")
    assert again.report["preprocessing"]["host_steps"] == []


def test_a_range_learned_for_the_input_is_not_put_on_the_pixel(pixels):
    graph = replace(image_model(), source=Source(ranges={"input": (-2.1, 2.6)}))
    assert edgeopt.rewrite(graph, pixels, preprocess="torch", target="dpu").verdict == "passed"


def test_data_given_twice_is_divided_and_not_called_held_out(pixels, tmp_path):
    np.save(path := tmp_path / "pixels.npy", pixels)
    report = edgeopt.rewrite(image_model(), path, eval_data=str(path), preprocess="0..1").report
    assert (report["accuracy"]["samples"], report["held_out"]) == (120, False)


def test_float_arrays_that_go_past_white_are_reported(pixels):
    def notes(arrays):
        return " ".join(edgeopt.rewrite(image_model(), arrays, preprocess="0..1").report["notes"])

    assert "from 0 to 280, and the file clips them" in notes(pixels * (280 / 255) / 255)
    assert "clips" not in notes(pixels / 255)


def test_training_survives_the_root_of_a_rounded_zero_and_a_scalar_output(pixels):
    b = Builder()
    x = b.op(Op.RELU, b.conv(b.input((1, 12, 12, 3)), w(1, 3, 3, 3), [0.1]))
    normal = b.mul(x, b.op(Op.RSQRT, b.add(b.mul(x, x), 1e-6)))
    graph = b.graph(b.conv(normal, w(2, 1, 1, 1)), b.mean(x, (0, 1, 2, 3)))
    options = {"preprocess": "-1..1", "quantize": "finetune", "time_budget": 1}
    rungs = edgeopt.rewrite(graph, pixels, **options).report["quantization"]["rungs"]
    assert [rung["name"] for rung in rungs] == ["tuned", "qat"]


def test_auto_reports_its_best_when_the_model_cannot_be_trained(rng):
    m = Maker()
    graph = m.graph(m.dense(m.opaque("SIN", [m.input((1, 8))], (1, 8)), w(1, 8)))
    result = edgeopt.rewrite(graph, rng.normal(size=(400, 8)), min_snr=90, time_budget=1)
    assert (result.verdict, result.report["quantization"]["method"]) == ("missed", "tuned")


def test_a_repaired_file_is_told_nothing_about_calibration(pixels):
    quantized = edgeopt.rewrite(image_model(), pixels, eval_data=pixels[:9], preprocess="0..1")
    repaired = edgeopt.rewrite(quantized.tflite, pixels, preprocess="0..1")
    assert any("to calibrate on" in note for note in quantized.report["notes"])
    assert not any("calibrate" in note for note in repaired.report["notes"])
    assert repaired.report["accuracy"]


def lossy_passes(monkeypatch, **keywords):
    monkeypatch.setattr("edgeopt.passes.recovery.recover._ROUNDS", ())
    monkeypatch.setattr("edgeopt.passes.optimize.latency._NARROWINGS", 0)
    b = Net()
    graph = b.head(b.full("last", b.full("first", b.x, 64, 3, Op.GELU), 64, 1, Op.GELU))
    graph = b.graph(b.op(Op.SOFTMAX, graph.outputs[0]))
    data = np.random.default_rng(0).normal(size=(80, *graph.inputs[0].shape[1:]))
    result = edgeopt.rewrite(graph, data.astype(np.float32), quantize="minmax", **keywords)
    return {each["name"]: each["layers"] for each in result.report["passes"] if each["lossy"]}


def test_the_report_lists_the_passes_that_the_optimizer_kept(monkeypatch):
    listed = lossy_passes(
        monkeypatch, optimize="latency", max_drop=90, skip_passes="approximate-gelu"
    )
    assert len(listed["substitute-activations"]) == 2


def test_a_pass_given_twice_is_listed_with_the_layers_of_both_runs(monkeypatch):
    listed = lossy_passes(monkeypatch, passes="cluster:layers=first,cluster:layers=last")
    assert listed == {"cluster": ["first", "last"]}


def test_a_skipped_pass_leaves_the_targets_list():
    def ops(**keywords):
        return [
            op["op"]
            for op in edgeopt.rewrite(lopsided(Op.HARD_SWISH, "cpu"), **keywords).report["after"][
                "ops"
            ]
        ]

    assert "HARD_SWISH" in ops(skip_passes="expand-hard-swish,stage-mean")
    assert "HARD_SWISH" not in ops()
    with pytest.raises(edgeopt.EdgeoptError, match="no pass named 'expand-swish'"):
        ops(skip_passes=["expand-swish"])
