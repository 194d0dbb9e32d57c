"""Run by Keras 2.12's Python: for each NAME_float.h5, NAME.in.npz becomes NAME.out.npz."""

import sys
from pathlib import Path

import numpy as np

PYTHON = Path(__file__).parents[2] / ".venv" / "old-keras" / "bin" / "python"

if __name__ == "__main__":
    import keras

    assert keras.__version__.startswith("2.12.")
    for name in sys.argv[1:]:
        model = keras.models.load_model(f"{name}_float.h5", compile=False)
        outputs = model(list(np.load(f"{name}.in.npz").values()))
        np.savez(f"{name}.out.npz", *(outputs if isinstance(outputs, list) else [outputs]))
