"""What Vitis AI would object to in an .h5 file, by a reading of its source."""

import json

import h5py

# What xnnc's tensorflow_translator.py has a branch for, in Vitis AI 3.5.
PARSED = {
    *("InputLayer", "ZeroPadding2D", "Conv2D", "Conv2DTranspose", "DepthwiseConv2D", "Dense"),
    *("ReLU", "LeakyReLU", "PReLU", "Activation", "Add", "Multiply", "Concatenate", "Permute"),
    *("MaxPooling2D", "AveragePooling2D", "GlobalAveragePooling2D", "UpSampling2D", "Reshape"),
}
# Its quantizer takes a ReLU only behind one of these, and its parser misreads any other.
ANCHORS = {"Conv2D", "Conv2DTranspose", "DepthwiseConv2D", "Dense", "Add", "Multiply"}


def faults_of(path):
    """What would stop Vitis, or change the model. It reads the file, and nothing of edgeopt."""
    with h5py.File(path) as file:
        layers = {e["name"]: e for e in json.loads(file.attrs["model_config"])["config"]["layers"]}

    def before(layer):
        (call,) = layer["inbound_nodes"]
        return [layers[each[0]] for each in (call if isinstance(call[0], list) else [call])]

    def is_operator(layer, function, constant):
        is_it = layer["config"].get("function") == function
        return is_it and layer["inbound_nodes"][0][3] == {"y": constant, "name": None}

    hard_sigmoids = set()
    for last in (each for each in layers.values() if is_operator(each, "math.multiply", 1 / 6)):
        (ramp,) = before(last)
        (first,) = before(ramp)
        if ramp["config"].get("max_value") == 6 and is_operator(first, "__operators__.add", 3):
            hard_sigmoids |= {last["name"], ramp["name"], first["name"]}
    for name in layers.keys() - hard_sigmoids:
        kind, config = layers[name]["class_name"], layers[name]["config"]
        is_plain = config.get("activation", "linear") in ("linear", "relu", "sigmoid", "softmax")
        options = ("optional", "output_padding", "negative_slope", "keepdims")
        is_relu = kind in ("ReLU", "LeakyReLU")
        is_loose = is_relu and before(layers[name])[0]["class_name"] not in ANCHORS
        if kind not in PARSED or not is_plain or is_loose or any(map(config.get, options)):
            yield name
