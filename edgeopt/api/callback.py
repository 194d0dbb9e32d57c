"""A Keras callback that speaks up before the training hours are spent."""

from __future__ import annotations

import warnings
from typing import Any, Unpack

import keras

from edgeopt.analysis.prediction import predict
from edgeopt.api.analyzing import analysis_report
from edgeopt.api.loading import Loading, load
from edgeopt.errors import ModelError, TargetWarning
from edgeopt.passes.lower import canonicalize, lower
from edgeopt.preprocessing.axes import channels_last
from edgeopt.report.document import Json, plain
from edgeopt.report.words import told
from edgeopt.targets.catalog import DEFAULT_TARGET, get_target


class TargetCheck(keras.callbacks.Callback):  # type: ignore[misc]
    """Warns when training starts if the model may not compile, map whole or fit the cache.

    It judges the model as `rewrite` would lower it, so what an exact pass cures raises no
    warning. With `strict` it stops the training instead. It serves Keras 3 and tf_keras.
    """

    def __init__(
        self, target: str = DEFAULT_TARGET, *, strict: bool = False, **loading: Unpack[Loading]
    ) -> None:
        super().__init__()
        self.target, self.strict, self.loading = get_target(target), strict, loading
        self.report: Json | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        try:
            model = load(self.model, **self.loading)
            canonical = canonicalize(channels_last(model.graph))
            prediction = predict(lower(canonical, self.target), self.target)
            analysis = analysis_report(model, prediction)
            self.report = plain(analysis)
            problems = (each for each in analysis.diagnostics if each.severity != "note")
            found = "" if prediction.maps_and_fits else " ".join(map(told, problems))
        except ModelError as error:
            found = f"The model could not be checked. {error}"
        if found and self.strict:
            raise ModelError(found)
        if found:
            warnings.warn(found, TargetWarning, stacklevel=2)

    def _implements_train_batch_hooks(self) -> bool:
        """tf_keras asks these three of every callback."""
        return False

    _implements_test_batch_hooks = _implements_predict_batch_hooks = _implements_train_batch_hooks
