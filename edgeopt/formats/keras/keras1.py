"""Layer configs of Keras 1, and a name of early Keras 3, in the words of later releases."""

from __future__ import annotations

from typing import Any

_KINDS = {
    "Convolution1D": "Conv1D",
    "Convolution2D": "Conv2D",
    "GroupQueryAttention": "GroupedQueryAttention",
    "AtrousConvolution1D": "Conv1D",
    "AtrousConvolution2D": "Conv2D",
    "Convolution3D": "Conv3D",
    "SeparableConvolution2D": "SeparableConv2D",
    "Deconvolution2D": "Conv2DTranspose",
}
_MERGES = {
    "sum": "Add",
    "mul": "Multiply",
    "ave": "Average",
    "max": "Maximum",
    "concat": "Concatenate",
}
_OPTIONS = {
    "atrous_rate": "dilation_rate",
    "bias": "use_bias",
    "border_mode": "padding",
    "filter_length": "kernel_size",
    "inner_activation": "recurrent_activation",
    "length": "size",
    "nb_filter": "filters",
    "p": "rate",
    "pool_length": "pool_size",
    "sigma": "stddev",
    "stride": "strides",
    "subsample": "strides",
    "subsample_length": "strides",
}
_TRAINING_ONLY = (
    *("init", "beta_init", "gamma_init", "input_dim", "input_length", "input_dtype"),
    *("inner_init", "forget_bias_init", "dropout_W", "dropout_U", "consume_less"),
)


def upgrade(kind: str, config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A later config passes through unchanged."""
    if kind == "Merge" and config.get("mode") in list(_MERGES) and "layers" not in config:
        axis = {"axis": config["concat_axis"]} if config["mode"] == "concat" else {}
        return _MERGES[config["mode"]], axis
    config = {_OPTIONS.get(k, k): v for k, v in config.items() if k not in _TRAINING_ONLY}
    if "nb_row" in config:
        config["kernel_size"] = [config.pop("nb_row"), config.pop("nb_col")]
    if "dim_ordering" in config:
        orderings = {"tf": "channels_last", "th": "channels_first"}
        config["data_format"] = orderings[config.pop("dim_ordering")]
    if "kernel_dim1" in config:
        config["kernel_size"] = [config.pop(f"kernel_dim{axis}") for axis in "123"]
    if kind in ("Dense", "LSTM", "GRU", "SimpleRNN") and "output_dim" in config:
        config["units"] = config.pop("output_dim")
    return _KINDS.get(kind, kind), config
