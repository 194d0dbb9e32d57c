"""TensorFlow's converter as its guide uses it, from a Keras file and a folder of images.

python -m benchmarks.peers.converter MODEL OUT [--data FOLDER --mean M --std S --seeds N...]

OUT may hold {seed}. --samples FILE.npy gives the inputs ready made, in place of --data. With
neither it writes the float file.
"""

import argparse
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.reference import random_draw


def load(path):
    if path.suffix == ".keras":
        return tf.keras.models.load_model(path, compile=False)
    import tf_keras  # Keras 3 cannot open the reference .h5 files

    return tf_keras.models.load_model(path, compile=False)


def to_int8(model, samples):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([x[None].astype(np.float32)] for x in samples)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.uint8
    return converter.convert()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("out")
    parser.add_argument("--data")
    parser.add_argument("--samples")
    parser.add_argument("--mean", type=float, default=0)
    parser.add_argument("--std", type=float, default=1)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    args = parser.parse_args()
    model = load(args.model)
    if args.samples:
        Path(args.out).write_bytes(to_int8(model, np.load(args.samples)))
        return
    if not args.data:
        Path(args.out).write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
        return
    for seed in args.seeds:
        samples = (random_draw(args.data, model.input_shape[1], seed) - args.mean) / args.std
        Path(args.out.format(seed=seed)).write_bytes(to_int8(model, samples))


if __name__ == "__main__":
    main()
