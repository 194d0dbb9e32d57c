"""The hand-over to Vitis AI, under its Keras 2.12. Needs .ci/install-old-keras.

python -m benchmarks.vitis
"""

import subprocess
import tempfile
from pathlib import Path

import keras
import numpy as np
import tf_keras

import edgeopt
from benchmarks.reference import MODELS, random_draw
from edgeopt import zoo
from tests.targets import old_keras
from tests.targets.vitis_parser import faults_of

SAMPLES = 8
ZOO = {
    "zoo: unet": zoo.unet,
    "zoo: unet, separable": lambda: zoo.unet(separable=True, skip="add", filters=16),
    "zoo: unet, transposed": lambda: zoo.unet(upsampling="transposed", filters=16),
    "zoo: seneca_unet": zoo.seneca_unet,
    "zoo: deeplab_v3_plus": zoo.deeplab_v3_plus,
}


def models():
    """Each as its own Keras has it, with inputs."""
    for name, model in MODELS.items():
        flavour = tf_keras if model.path.suffix == ".h5" else keras
        pixels = random_draw(model.split("train"), model.side, 0, SAMPLES)
        original = flavour.models.load_model(model.path, compile=False)
        yield name, original, (pixels - model.mean) / model.std
    for name, make in ZOO.items():
        keras.utils.set_random_seed(0)
        original = make()
        yield name, original, np.random.default_rng(0).uniform(size=(1, *original.input_shape[1:]))


def main():
    print("| Model | Layers that the parser lacks | Largest difference | Predicted on the CPU |")
    print("|---|---|---|---|")
    for name, original, x in models():
        with tempfile.TemporaryDirectory() as folder:
            stem, result = Path(folder, "m"), edgeopt.rewrite(original, target="dpu")
            result.save(folder, name=stem.name)
            np.savez(f"{stem}.in.npz", x := x.astype(np.float32))
            command = [old_keras.PYTHON, old_keras.__file__, stem]
            subprocess.run(command, check=True, capture_output=True)
            (y,) = np.load(f"{stem}.out.npz").values()
            faults = len(list(faults_of(f"{stem}_float.h5")))
        on_cpu = [op.op for op in result.record.after.ops if op.placement == "cpu"]
        left = ", ".join(f"{on_cpu.count(op)} {op}" for op in dict.fromkeys(on_cpu)) or "none"
        print(f"| {name} | {faults} | {np.abs(y - original(x)).max():.0e} | {left} |", flush=True)


if __name__ == "__main__":
    main()
