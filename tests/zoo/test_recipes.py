"""The papers' networks, taken through edgeopt as a reader of them would."""

import keras
import numpy as np
import pytest

import edgeopt
from edgeopt import zoo


def ops(report):
    return [op["op"] for op in report["ops"]]


def test_two_passes_make_ghostnet_edgetpu_of_ghostnet():
    passes = "remove-se,relu-to-relu6"
    result = edgeopt.rewrite(zoo.ghostnet(), passes=passes, architecture_only=True)
    assert result.to_keras().count_params() == pytest.approx(2_429_872, rel=1e-4)
    assert {node.attrs.get("fused_activation_function") for node in result.graph.nodes} == {
        None,
        "NONE",
        "RELU6",
    }
    before, after = result.report["before"], result.report["after"]
    assert ops(before).count("MEAN") == 8
    assert ops(after).count("MEAN") == 1
    assert after["maps"]
    slow, fast = (each["latency_ms"]["usb2"]["estimate"] for each in (before, after))
    assert 1.05 < slow / fast < 1.3  # the thesis measured 1.8, a miss that docs/papers.md states


@pytest.mark.parametrize(
    "build", [lambda: zoo.unet(filters=8, skip="add"), lambda: zoo.deeplab_v3_plus(width=0.25)]
)
def test_large_masks_map_whole_only_after_tiling(build):
    report = edgeopt.rewrite(build()).report
    assert report["before"]["blocker"]["op"].startswith("RESIZE")
    assert report["after"]["maps"]


def test_two_passes_take_kists_baseline_to_single_convolutions_and_added_skips():
    options = {"input_shape": (32, 32, 1), "filters": 4, "activation": "hard_swish"}
    passes = "concat-to-add,drop-second-conv"
    result = edgeopt.rewrite(zoo.unet(**options), passes=passes, architecture_only=True)
    reduced = zoo.unet(skip="add", encoder_convs=1, decoder_convs=1, **options)
    assert result.to_keras().count_params() == reduced.count_params()


def test_deeplab_is_the_same_after_tiling(read_faithfully):
    assert read_faithfully(zoo.deeplab_v3_plus((256, 256, 3), 3, width=0.25)).std() > 0


def test_seneca_runs_on_the_dpu_but_for_its_softmax():
    report = edgeopt.analyze(zoo.seneca_unet(), target="dpu").report
    assert [op["op"] for op in report["ops"] if op["placement"] != "dpu"] == ["SOFTMAX"]
    assert report["max_fps"] > 335.4  # what the paper measured


def test_recovery_learns_from_masks_through_the_focal_tversky_loss(rng):
    images = rng.integers(0, 256, (60, 8, 8, 1), np.uint8)
    masks = (images[..., 0] > 200).astype(np.uint8)
    keras.utils.set_random_seed(0)
    hidden = keras.layers.Conv2D(2, 1, activation="hard_swish")
    model = keras.Sequential(
        [keras.Input((8, 8, 1)), hidden, keras.layers.Conv2D(2, 1, activation="softmax")]
    )
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    model.fit(images / 255, images[..., 0] > 170, epochs=40, verbose=0)  # marks too much

    def dice(loss):
        options = {"passes": "hard-swish-to-relu6", "quantize": "minmax", "max_drop": 100}
        result = edgeopt.rewrite(model, (images, masks), preprocess="0..1", loss=loss, **options)
        return result.report["accuracy"]["candidate"]["score"]

    assert dice(zoo.FocalTversky()) > dice(None) + 3
