"""Give each layer its arrays, from a live model or either of Keras's two ways of storing them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from edgeopt.errors import ModelError
from edgeopt.formats.keras.hdf5 import Store
from edgeopt.formats.keras.network import Layer, Network
from edgeopt.formats.keras.saved import Saved
from edgeopt.ir.node import Array

HasWeights = Callable[[Layer], bool]

# Layers whose arrays belong to layers inside them, and the scopes that those add to a name.
_COMPOSITE = (
    *("LSTM", "GRU", "SimpleRNN", "RNN", "ConvLSTM2D", "Bidirectional", "CuDNNLSTM", "CuDNNGRU"),
    *("MultiHeadAttention", "GroupedQueryAttention", "TimeDistributed"),
)
_INNER_SCOPES = r"(/(forward|backward)_\w+)?(/\w+_cell(_\d+)?)?$"
_PROJECTIONS = [f"{part}_dense" for part in ("query", "key", "value", "output")]


def attach_weights(network: Network, saved: Saved, has_weights: HasWeights) -> None:
    store = saved.weights
    if not isinstance(store, Store):
        return _attach_live(network, store)
    for root in ("model_weights", ""):
        if store.texts(root, "layer_names"):
            return _attach_listed(network, store, root, has_weights)
    return _attach_by_class(network, store, saved.keras3)


def _attach_live(network: Network, model: Any) -> None:
    live = {layer.name: layer for layer in model.layers}
    for layer in network.layers:
        if layer.model and layer.model.network:
            inner, around = live[layer.name], layer
            while around.wrapped:
                inner, around = inner.layer, around.wrapped
            _attach_live(layer.model.network, inner)
        elif layer.name in live:
            layer.weights = [np.array(weight.numpy()) for weight in live[layer.name].weights]
            if (extra := getattr(live[layer.name], "output_padding", None)) is not None:
                layer.config["output_padding"] = extra  # Keras 3.0 to 3.14 leave it out


def _attach_listed(network: Network, store: Store, root: str, has_weights: HasWeights) -> None:
    """The .h5 way: a group for each top-level layer, which lists its arrays in order."""
    groups = {}
    for name in store.texts(root, "layer_names"):
        path = f"{root}/{name}".strip("/")
        if listed := store.texts(path, "weight_names"):
            groups[name] = [(item, store.arrays[f"{path}/{item}"]) for item in listed]

    # Keras 1 listed the layers of a nested Sequential in its place.
    leaves = [leaf for layer in network.layers for leaf in layer.leaves()]
    by_name = {layer.name: layer for layer in (*leaves, *network.layers)}
    if groups.keys() <= by_name.keys():
        owners = [by_name[name] for name in groups]
    else:  # a separate weights file, from a run in which Keras numbered the layers differently
        owners = [layer for layer in network.layers if any(map(has_weights, layer.leaves()))]
        if len(owners) != len(groups):
            raise ModelError(
                f"the weights are for {len(groups)} layers and the architecture has "
                f"{len(owners)} that take weights. They are not from the same model."
            )
    for layer, named in zip(owners, groups.values()):
        if layer.model:
            _share_out(layer, named, has_weights)
        else:
            layer.weights = [array for _, array in named]


def _share_out(model: Layer, named: list[tuple[str, Array]], has_weights: HasWeights) -> None:
    """A nested model's arrays come as one list: the trainable ones, then the rest."""
    leaves = [leaf for leaf in model.leaves() if has_weights(leaf)]
    aliases = {leaf.wrapped.name: leaf.name for leaf in leaves if leaf.wrapped}
    composite = {leaf.name for leaf in leaves if leaf.kind in _COMPOSITE}
    bundles = defaultdict(list)
    for name, array in named:
        scope = _scope(name, composite)
        bundles[aliases.get(scope.rpartition("/")[2], scope)].append(array)

    # The order depends on what was frozen when the file was saved, so names are the better guide.
    by_name = {scope.rpartition("/")[2]: arrays for scope, arrays in bundles.items()}
    if len(by_name) == len(bundles) and by_name.keys() == {leaf.name for leaf in leaves}:
        for leaf in leaves:
            leaf.weights = by_name[leaf.name]
    elif len(bundles) == len(leaves):
        for leaf, arrays in zip(sorted(leaves, key=_is_frozen), bundles.values()):
            leaf.weights = arrays
    else:
        raise ModelError(
            f"the weights of the nested model {model.name!r} cannot be matched to its "
            f"{len(leaves)} layers. Load it in Keras and save it as a .keras file."
        )


def _scope(weight_name: str, composite: set[str]) -> str:
    """conv/kernel:0 -> conv, lstm/lstm_cell/bias:0 -> lstm, and Keras 1's conv_W:0 -> conv."""
    parts = weight_name.split("/")
    if own := next((n for n, part in enumerate(parts[:-1], 1) if part in composite), None):
        return "/".join(parts[:own])
    keras1 = r"_([WUb](_[icfozrh])?|gamma|beta|running_\w+|alphas)(:\d+)?"
    return re.sub(_INNER_SCOPES, "", re.sub(rf"(/[^/]*|{keras1})$", "", weight_name))


def _is_frozen(layer: Layer) -> bool:
    config = layer.config
    only_statistics = layer.kind == "Normalization" or not (
        config.get("center", True) or config.get("scale", True)
    )
    return only_statistics or not config.get("trainable", True)


def _attach_by_class(network: Network, store: Store, keras3: bool) -> None:
    """The .keras way: layers/<class>_<count>/vars/<position>, and a shared layer only once."""
    numbered: dict[str, dict[int, Array]] = defaultdict(dict)
    for path, array in store.arrays.items():
        owner, found, position = _modern(path).rpartition("/vars/")
        if found:
            numbered[owner][int(position)] = array
    stored = {owner: [arrays[i] for i in sorted(arrays)] for owner, arrays in numbered.items()}
    groups = {_modern(path).removesuffix("/vars") for path in store.groups}
    seen: dict[tuple[str, str], Layer] = {}

    def visit(network: Network, folder: str) -> None:
        counts: Counter[str] = Counter()
        left = Counter(layer.kind for layer in network.layers)

        def place(kind: str, ahead: int = 0) -> str:
            number = counts[kind] + ahead
            return f"{folder}/{_snake_case(kind)}" + (f"_{number}" if number else "")

        for layer in network.layers:
            kind, path = layer.kind, place(layer.kind)
            left[kind] -= 1
            first = seen.setdefault((kind, layer.name), layer)
            # Keras 3 leaves a repeated layer's number unused. Keras 2 gives it to the next layer,
            # so there the sign of a repeat is that the numbers run out.
            is_missing = place(kind, 0 if keras3 else left[kind]) not in groups
            if is_missing and first is not layer and _kinds(first) == _kinds(layer):
                for copy, original in zip(layer.leaves(), first.leaves(), strict=True):
                    copy.weights = original.weights
                counts[kind] += keras3
                continue
            counts[kind] += 1
            layer.weights = arrays_of(layer, path)

    def arrays_of(layer: Layer, path: str) -> list[Array]:
        if layer.network:
            visit(layer.network, f"{path}/layers")
            return []
        own = stored.pop(path, [])
        if layer.wrapped and layer.kind == "Bidirectional":
            ways = (f"{path}/{way}_layer" for way in ("forward", "backward"))
            return [array for way in ways for array in arrays_of(layer.wrapped, way)]
        if layer.wrapped:
            return _in_h5_order(layer.kind, own, arrays_of(layer.wrapped, f"{path}/layer"))
        return own + [array for part in _parts(layer) for array in stored.pop(f"{path}/{part}", [])]

    visit(network, "layers")
    if unused := [path for path in stored if re.fullmatch(r"(/?layers/[^/]+(/layer)*)+", path)]:
        raise ModelError(f"the weights under {unused[0]} belong to no layer of the architecture.")


def _parts(layer: Layer) -> Iterator[str]:
    """Where it may keep the layers inside it, in the order of their weights."""
    yield "cell"
    counts: Counter[str] = Counter()
    for cell in (layer.config.get("cell") or {}).get("config", {}).get("cells", ()):
        name = _snake_case(cell["class_name"])
        yield f"cell/cells/{name}" + (f"_{counts[name]}" if counts[name] else "")
        counts[name] += 1
    yield from (prefix + name for name in _PROJECTIONS for prefix in ("", "_"))


def _kinds(model: Layer) -> list[str]:
    return [leaf.kind for leaf in model.leaves()]


def _modern(path: str) -> str:
    """Keras 2.13 used another folder name, and backslashes on Windows."""
    return path.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers")


def _in_h5_order(kind: str, own: list[Array], inner: list[Array]) -> list[Array]:
    """A wrapper stores again some of its layer's arrays; put each once, the layer's first."""
    if kind == "PruneLowMagnitude":  # kernels, then a mask and a threshold for each, step
        return inner + own[len(own) // 3 :]
    if kind.startswith("QuantizeWrapper"):  # kernels and more, step, ranges
        step = next(i for i, array in enumerate(own) if array.dtype.kind == "i")
        kernels = sum(array.ndim > 0 for array in own[step:]) // 2
        kernels = kernels or int(own[0].ndim > 1 and not (inner and inner[0].ndim > 1))
        return own[:kernels] + inner + own[step:]
    return inner + own


def _snake_case(kind: str) -> str:
    """As Keras spells it: Conv2D -> conv2d, PReLU -> p_re_lu."""
    words = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W+", "", kind))
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", words).lower()
