"""From the values or colours that masks are stored in to class indices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from edgeopt.data import steps
from edgeopt.data.layout import Layout, first_image
from edgeopt.data.preprocess import Preprocess
from edgeopt.data.resizing import nearest
from edgeopt.data.source import Column, DataSpec, Picture, SampleSource, spread
from edgeopt.errors import DataError
from edgeopt.ir.node import Array
from edgeopt.text import listed

IGNORED = -1  # the class index of a pixel that no metric counts
USUAL_IGNORE_LABELS = (255, -1, -100, 65535)
PROBED_MASKS = 64
_FEW_COLOURS, _MOST_COLOURS = 32, 4096  # that a mask uses, and that are worth counting in one
# Edges are soft if a mask has over so many levels, and this share of it is so near black or white.
_MANY_LEVELS, _TWO_TONED, _NEAR_THE_END = 8, 0.9, 16
# Of an unknown number of classes, values are indices if they are under this, or this many a value.
_PLAIN_INDICES, _SPARSEST_INDICES = 32, 4
_VOC_CLASSES = 21
_UNKNOWN = -2
_COLOUR = 1 << 24  # marks a code that holds red, green and blue, not a plain value


def with_masks(source: SampleSource, stored: Column, spec: DataSpec) -> SampleSource:
    """The source with masks that read as class indices, and IGNORED."""
    layout, given, read = spec.map, spec.classes, stored.read
    # A map without a channel axis may hold class indices, of any number of classes.
    has_channels = layout and layout.shape != (layout.height, layout.width)
    count = len(given.names) or (max(2, layout.channels) if layout and has_channels else 0)
    probed = spread(stored.length, PROBED_MASKS)
    by_colour = bool(given.colours) or _palettes_differ(read, probed)
    by_alpha = not given.colours and _alpha_holds_labels(read, probed, count)

    def codes(index: int) -> Array:
        mask: Array = read(index)
        if by_alpha and mask.dtype.names:
            return mask["alpha"]
        return _codes(mask, by_colour, layout, stored.name(index))

    seen = _census(codes, probed)
    if not _settles(set(seen), count):
        seen = _census(codes, range(stored.length))
    table, note = _class_table(seen, count, spec)
    classes = given.names or tuple(map(str, range(max(count, max(table.values()) + 1))))
    known = np.array(sorted(table))
    indices = np.array([table[code] for code in known], np.int16)
    for_bytes = np.array([table.get(code, _UNKNOWN) for code in range(256)], np.int16)

    def decode(index: int, host: Preprocess) -> Array:
        values = codes(index)
        if values.dtype == np.uint8:
            mask: Array = for_bytes.take(values)
        else:
            nearest = np.searchsorted(known, values).clip(max=len(known) - 1)
            mask = np.where(known[nearest] == values, indices[nearest], np.int16(_UNKNOWN))
        if mask.min() == _UNKNOWN:
            raise DataError(
                f"{stored.name(index)} holds {_shown(int(values[mask == _UNKNOWN][0]))}, which is "
                f"none of the {len(classes)} classes. If it marks pixels to leave out, "
                "pass it as --ignore-label."
            )
        return _framed(mask, (column.read(index) for column in source.inputs), host, spec)

    channel = "The masks were read from their alpha channel." if by_alpha else None
    notes = (*source.notes, *filter(None, (channel, note)))
    return replace(source, kind="masks", target=decode, classes=classes, notes=notes)


def _framed(mask: Array, inputs: Iterable[object], host: Preprocess, spec: DataSpec) -> Array:
    """Cropped and padded as the sample's first picture is, and at the output's size."""
    image, pictures = first_image(spec.inputs), (x for x in inputs if isinstance(x, Picture))
    if image and steps.REFRAMING & {*host.steps} and (picture := next(pictures, None)):
        return steps.reframed(mask, picture, image, host, spec.map or image)
    size = spec.map or image
    return nearest(mask, (size.height, size.width)) if size else mask


def _codes(mask: Array, by_colour: bool, layout: Layout | None, name: str) -> Array:
    """One integer for each pixel."""
    fields = mask.dtype.names or ()
    if "index" in fields and not by_colour:
        return mask["index"]
    if fields:
        return _colour_codes(mask)
    if layout and mask.shape == layout.shape:
        mask = layout.to_image(mask)
    elif mask.ndim == 3 and layout and len(mask) == layout.channels != mask.shape[2]:
        mask = np.moveaxis(mask, 0, -1)
    mask = np.squeeze(mask)
    if mask.ndim == 3 and (np.count_nonzero(mask, axis=2) <= 1).all():  # one-hot
        return np.asarray(np.where(mask.any(axis=2), mask.argmax(axis=2), IGNORED))
    if mask.ndim != 2 or (
        mask.dtype.kind == "f" and not np.allclose(mask, mask.round(), atol=1e-3)
    ):
        raise DataError(f"{name} is not a mask: it needs one whole number for each pixel.")
    return mask if mask.dtype == np.uint8 else np.asarray(np.rint(mask * 1.0), np.int32)


def _colour_codes(mask: Array) -> Array:
    red, green, blue = np.moveaxis(mask["colour"].astype(np.int32), 2, 0)
    packed = _COLOUR | red << 16 | green << 8 | blue
    return np.asarray(np.where((red == green) & (green == blue), red, packed))


def _alpha_holds_labels(read: Callable[[int], Array], probed: list[int], count: int) -> bool:
    """Where the colours cannot: there is just one, or they are a photo that the mask cuts out."""
    alphas: set[int] = set()
    colours: set[int] = set()
    shown: set[int] = set()
    has_indices = False
    for mask in map(read, probed):
        if not mask.dtype.names:
            return False
        has_indices |= "index" in mask.dtype.names
        alphas.update(np.unique(mask["alpha"]).tolist())
        codes = _colour_codes(mask)
        colours.update(np.unique(codes)[:_MOST_COLOURS].tolist())
        shown.update(np.unique(codes[mask["alpha"] > 0])[:_MOST_COLOURS].tolist())
    if len(colours) == 1:
        return alphas != {255}
    if has_indices or len(alphas) == 1:
        return False
    return (len(shown) == 1 and count == 2) or len(shown) > max(count + 1, _FEW_COLOURS)


def _settles(seen: set[int], count: int) -> bool:
    """Whether these values have a meaning that no mask still unread could change."""
    plain = seen - {*USUAL_IGNORE_LABELS}
    if plain <= {0}:
        return seen == {0, 255} and count <= 2
    return count > 0 and (_are_indices(plain, count) or len(seen) > count)


def _palettes_differ(read: Callable[[int], Array], probed: list[int]) -> bool:
    """PNG optimizers renumber each file's palette, and then only the colours mean anything."""
    colours: dict[int, tuple[int, ...]] = {}
    for mask in map(read, probed):
        if "index" not in (mask.dtype.names or ()):
            return False
        for index, where in zip(*np.unique(mask["index"], return_index=True)):
            colour = tuple(mask["colour"].reshape(-1, 3)[where])
            if colours.setdefault(index, colour) != colour:
                return True
    return colours.get(0) == (255, 255, 255) and colours.get(1) == (0, 0, 0) and len(colours) == 2


def _census(codes: Callable[[int], Array], indices: Iterable[int]) -> Counter[int]:
    pixels = Counter[int]()
    for values in map(codes, indices):
        if values.dtype == np.uint8:
            counts = np.bincount(values.ravel())
            found, counts = np.flatnonzero(counts), counts[counts > 0]
        else:
            found, counts = np.unique(values, return_counts=True)
        pixels.update(dict(zip(found.tolist(), counts.tolist())))
    return pixels


def _class_table(
    seen: Counter[int], count: int, spec: DataSpec
) -> tuple[dict[int, int], str | None]:
    """The class of each code, and a sentence when that took a decision."""
    asked = {} if spec.ignore_label is None else {spec.ignore_label: IGNORED}
    usual = asked or dict.fromkeys(USUAL_IGNORE_LABELS, IGNORED)
    values = sorted(seen.keys() - asked.keys())
    plain = [value for value in values if value not in usual]
    if colours := spec.classes.colours:
        return usual | {_code(colour): i for colour, i in colours.items()}, None
    if 255 in values and set(values) <= {0, 255}:
        if count > 2:
            raise _mismatch(values, count)
        return {0: 0, 255: 1} | asked, None
    if _are_indices(set(plain), count):
        table = {i: i for i in range(count or max([1, *plain]) + 1)}
        left_out = [value for value in values if value in usual and value not in table]
        note = f"Mask pixels of value {listed(left_out)} are ignored." if left_out else None
        return usual | table | asked, note

    if max(values) >= _COLOUR:
        voc = {_voc_code(i): i for i in range(count or _VOC_CLASSES)} | {_voc_code(255): IGNORED}
        if len(values) == 2 and values[0] == 0 and count <= 2:
            return {0: 0, values[1]: 1} | asked, None
        if set(values) <= voc.keys():
            return voc | asked, "Mask colours were read in the order of PASCAL VOC's palette."
        raise DataError(
            f"The masks use {len(values)} colours ({listed(map(_shown, values))}), and "
            "nothing says which is which class. Put a classes.txt beside them with a line "
            "`name red green blue` for each class, in the model's output order."
        )
    dark, bright = _NEAR_THE_END, 256 - _NEAR_THE_END
    extreme = sum(n for value, n in seen.items() if not dark <= value < bright)
    two_toned = bright <= values[-1] < 256 and extreme >= _TWO_TONED * seen.total()
    if count <= 2 and len(values) > _MANY_LEVELS and two_toned:
        note = "The masks have soft edges: values from 128 up are the foreground."
        return {value: int(value >= 128) for value in range(256)} | asked, note
    levels = plain if len(plain) == count else values
    if count and len(levels) != count:
        raise _mismatch(values, count)
    note = f"Mask values {listed(levels, 8)} are the classes, in that order."
    return usual | {value: i for i, value in enumerate(levels)}, note


def _mismatch(values: list[int], count: int) -> DataError:
    return DataError(
        f"The masks do not match the model's outputs: they hold {listed(values, 8)}, "
        f"and there are {count} classes. Store class indices from 0, and pass a value that "
        "marks pixels to leave out as --ignore-label."
    )


def _are_indices(values: set[int], count: int) -> bool:
    limit = count or max(_PLAIN_INDICES, _SPARSEST_INDICES * len(values))
    return all(0 <= value < limit for value in values)


def _code(colour: Iterable[int]) -> int:
    red, green, blue = colour
    return red if red == green == blue else _COLOUR | red << 16 | green << 8 | blue


def _shown(code: int) -> str:
    return f"colour #{code - _COLOUR:06x}" if code >= _COLOUR else f"value {code}"


def _voc_code(index: int) -> int:
    """The index's bits are dealt to red, green and blue in turn, from their top bits down."""
    return _code(
        sum((index >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3))
        for channel in range(3)
    )
