"""The model, on the device if it can be and otherwise on the CPU."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgeopt.errors import EdgeoptError
from edgeopt.ir.node import Array
from edgeopt.runtime.session import Session

# The first that is installed is used. A device's library is built for the first, as a rule.
_RUNTIMES = ("tflite_runtime", "ai_edge_litert", "tensorflow.lite.python")


@dataclass(frozen=True)
class Device:
    name: str
    file: str  # the compiled model
    libraries: dict[str, str]  # by platform
    predicted: str  # its latency
    remedies: Sequence[str]  # if it disagrees with the CPU


@dataclass(frozen=True)
class Bundle:
    file: str
    inputs: Sequence[Any]
    answers: Any
    check_file: str
    differences: Callable[[Sequence[Array], Sequence[Array]], list[Array]]
    device: Device | None = None
    other_outputs: Any = None
    fast_kernels: bool = True


class Model:
    """Call it with a frame or an array for each input. `outputs` gives the numbers instead."""

    def __init__(self, bundle: Bundle, cpu: bool) -> None:
        self.bundle, runtime = bundle, _runtime()
        device, delegates = None if cpu else bundle.device, []
        if device:
            try:
                if not beside(device.file).exists():
                    raise ValueError(f"there is no {device.file}. Compile the model.")
                delegates.append(runtime.load_delegate(device.libraries[sys.platform]))
            except (OSError, ValueError, KeyError) as error:
                print(f"Using the CPU, not the {device.name}: {error}".strip(), file=sys.stderr)
                device = None
        self.device, path = device, str(beside(device.file if device else bundle.file))
        self.session = Session(
            runtime, bundle.fast_kernels, model_path=path, experimental_delegates=delegates
        )
        self.reset()

    def __call__(self, *frames: Any, threshold: float | None = None) -> Any:
        return self.read(*self.run(frames), threshold)

    def outputs(self, *frames: Any) -> list[Array]:
        """In the original model's order, shapes and units."""
        return self.run(frames)[0]

    def reset(self) -> None:
        """Starts a new stream, for a model that carries a state from frame to frame."""
        carried = self.session.inputs[len(self.bundle.inputs) :]
        self._states: list[Array] = [np.zeros(each["shape"], np.float32) for each in carried]

    def read(self, outputs: list[Array], placement: Any, threshold: float | None) -> Any:
        answers = self.bundle.answers
        least = getattr(answers, "threshold", 0) if threshold is None else threshold
        return answers.read(outputs, placement, least)

    def run(self, frames: Sequence[Any]) -> tuple[list[Array], Any]:
        inputs = self.bundle.inputs
        if len(frames) != len(inputs):
            raise EdgeoptError(f"it takes one each for {', '.join(x.name for x in inputs)}")
        arrays, placements = zip(*(x.prepared(frame) for x, frame in zip(inputs, frames)))
        outputs = self.session.run([*arrays, *self._states])
        own = len(outputs) - len(self._states)
        self._states = outputs[own:]
        return outputs[:own], next(filter(None, placements), None)


def beside(name: str) -> Path:
    return Path(__file__).with_name(name)


def _runtime() -> Any:
    for package in _RUNTIMES:
        with suppress(ModuleNotFoundError):
            return importlib.import_module(f"{package}.interpreter")
    raise EdgeoptError("No TFLite interpreter is installed. Install tflite-runtime.")
