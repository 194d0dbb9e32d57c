"""--trust-model. Each conversion starts TensorFlow in a child, so each tests several things."""

import importlib
import signal
import sys

import numpy as np
import pytest

from edgeopt.errors import ModelError
from edgeopt.formats.load import load_model
from edgeopt.passes.lower import canonicalize
from edgeopt.runtime.litert import Runner
from tests.formats.keras.files import layer, old_sequential, write_h5
from tests.formats.keras.oracle import predict, randomize, saved
from tests.graphs import assert_close, ops, random_inputs

CUSTOM = """
from {keras} import layers

class Doubled(layers.Layer):
    def call(self, x):
        return x * 2 + 1
"""


def assert_converts(model, source, **options):
    graph = canonicalize(load_model(source, trust=True, **options))
    inputs = random_inputs(graph)
    assert_close(Runner(graph)(*inputs), predict(model, inputs))
    return graph


def test_lambda_custom_and_recurrent_layers(keras, tmp_path, monkeypatch):
    module = tmp_path / f"layers_of_{keras.__name__}.py"
    module.write_text(CUSTOM.format(keras=keras.__name__))
    monkeypatch.syspath_prepend(tmp_path)
    custom = importlib.import_module(module.stem)
    L = keras.layers
    z, a = keras.Input((None, 4), name="z"), keras.Input((5, 4), name="a")
    squared = L.Lambda(lambda x: x * x, output_shape=(None, 4), name="y")(z)
    outputs = [squared, L.LSTM(3, name="b")(custom.Doubled()(L.Dropout(0.5)(a)))]
    model = randomize(keras.Model([z, a], outputs))
    path = saved(model, tmp_path / ("m.keras" if keras.__name__ == "keras" else "m.hdf5"))
    monkeypatch.undo()

    graph = assert_converts(model, path, custom_objects=module, input_shapes={"z": (7, 4)})
    assert [x.name for x in (*graph.inputs, *graph.outputs)] == ["z", "a", "y", "b"]
    assert graph.source.flavour == keras.__name__
    assert "WHILE" not in ops(graph)


def test_a_live_subclassed_model_goes_as_a_saved_model():
    import keras

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.conv = keras.layers.Conv2D(2, 3)

        def call(self, x):
            return {"mean": keras.ops.mean(self.conv(x), axis=1), "all": self.conv(x)}

    model = Net()
    model(np.zeros((1, 6, 6, 3)))
    with pytest.raises(ModelError, match=r"custom class.*--trust-model"):
        load_model(model)
    graph = assert_converts(model, model, input_shapes=(6, 6, 3))
    assert [x.name for x in graph.outputs] == ["all", "mean"]


def test_no_code_runs_without_trust(keras, tmp_path):
    marker = tmp_path / "ran"

    lambda_layer = keras.layers.Lambda(
        lambda x, path=str(marker): (__import__("pathlib").Path(path).touch(), x)[1]
    )
    model = keras.Sequential([keras.Input((2,)), lambda_layer])
    path = saved(model, tmp_path / "m.h5")
    marker.unlink()
    with pytest.raises(ModelError, match=f"'{lambda_layer.name}' \\(Lambda\\).*--trust-model"):
        load_model(path)
    assert not marker.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_an_abort_in_the_converter_becomes_a_message(tmp_path):
    import keras

    module = tmp_path / "aborts.py"
    module.write_text(
        "import os, resource\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "os.write(2, b'LLVM ERROR: no result type\\n')\n"
        "os.abort()\n"
    )
    model = keras.Sequential([keras.Input((3, 2)), keras.layers.GRU(2)])
    how = signal.strsignal(signal.SIGABRT)
    with pytest.raises(ModelError, match=f"crashed \\({how}\\).*LLVM ERROR: no result type"):
        load_model(saved(model, tmp_path / "m.keras"), trust=True, custom_objects=module)


def test_a_model_of_standard_layers_never_meets_the_converter(keras, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "edgeopt.formats.keras.trusted", None)
    conv = keras.layers.Conv2D(2, 3, strides=2, activation="relu")
    path = saved(keras.Sequential([keras.Input((28, 28, 1)), conv]), tmp_path / "m.keras")
    assert ops(load_model(path, trust=True)) == ["CONV_2D", "RELU"]


def test_a_missing_custom_layer_is_named(tmp_path):
    import keras

    class Homemade(keras.layers.Layer):
        def call(self, x):
            return x

    path = saved(keras.Sequential([keras.Input((2,)), Homemade()]), tmp_path / "m.keras")
    with pytest.raises(ModelError, match=r"class 'Homemade'[^{]*--custom-objects"):
        load_model(path, trust=True)


def test_old_bilinear_upsampling_is_converted_as_trained(tmp_path):
    (module := tmp_path / "old_layers.py").write_text(CUSTOM.format(keras="keras"))
    options = {"size": [1, 2], "interpolation": "bilinear", "batch_input_shape": [None, 1, 2, 1]}
    config = old_sequential(layer("UpSampling2D", "up", **options), layer("Doubled", "twice"))
    graph = load_model(write_h5(tmp_path / "m.h5", config, {}), trust=True, custom_objects=module)
    assert Runner(graph)(np.array([0, 4], np.float32))[0].ravel().tolist() == [1, 5, 9, 9]


@pytest.mark.parametrize("objects", [None, "old_layers"])
def test_a_theano_model_never_meets_the_converter(objects, tmp_path):
    options = {"filters": 1, "kernel_size": [3, 3], "batch_input_shape": [None, 3, 3, 1]}
    config = old_sequential(layer("Conv2D", "c", use_bias=False, **options), layer("Doubled", "y"))
    weights = {"c": {"c/kernel": np.ones((3, 3, 1, 1))}}
    path = write_h5(tmp_path / "m.h5", config, weights, backend="theano")
    with pytest.raises(ModelError, match="saved on Theano"):
        load_model(path, trust=True, custom_objects=objects)
