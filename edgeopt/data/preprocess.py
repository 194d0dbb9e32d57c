"""How a pixel becomes a model input, and the text of the --preprocess option."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

import numpy as np

from edgeopt.errors import DataError
from edgeopt.ir.node import Array

# In the order in which they run.
STEPS = {
    "stretch": "stretch each image's darkest and brightest values to 0 and 255",
    "saturate": "saturate the darkest and brightest 1% of each image, and stretch the rest",
    "mapgi": "MAPGI: mask the green box, crop dark borders, gamma to a mean of 90, low-pass",
    "crop": "crop the centre to the input's aspect ratio",
    "pad": "pad with {fill}, {place}, to the input's aspect ratio",
    "squash": "resize the whole frame to the input's size, whatever its aspect ratio",
}
FITS = frozenset({"crop", "pad", "squash"})  # the ways to the input's aspect ratio
FILTERS = ("bilinear", "tensorflow", "nearest", "bicubic", "lanczos", "box")
_FILTER_ALIASES = dict.fromkeys(["tf", "opencv", "cv2"], "tensorflow")

_NUMBER = r"-?(?:\d+(?:\.\d+)?|\.\d+)(?:e-?\d+)?"
_RANGE = re.compile(rf"({_NUMBER})\.\.({_NUMBER})")
# A comma also separates a mean's numbers, so it ends a word only before a name or a range.
_SEPARATOR = re.compile(rf"[\s+;]+|,(?=[a-z]|{_NUMBER}\.\.)")
_VALUES = rf"[\[(][^\])]*?,?[\])]|{_NUMBER}"
# torchvision's transform, as it stands in a training script.
_NORMALIZE = re.compile(
    rf"(?:\w+\.)*normalize\(\s*(?:mean=)?({_VALUES}),(?:std=)?({_VALUES}),?\s*\)"
)


@dataclass(frozen=True)
class Preprocess:
    """model input = (pixel - mean) / std, for pixels of 0..255, after the host's steps.

    `mean` and `std` hold one number, or one a channel in the model's channel order.
    """

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
    steps: tuple[str, ...] = ()
    window: tuple[float, float] | None = None  # the stored values that become 0 and 255
    resize: str = "bilinear"
    auto: bool = False  # the scaling was not given, and is still to be worked out
    fill: int = 0  # the pixel that `pad` adds
    top_left: bool = False  # `pad` leaves the picture in that corner, not in the centre
    names_filter: bool = field(default=False, compare=False)  # or else the labels may choose one

    @staticmethod
    def parse(text: str) -> Preprocess:
        """Read the option's text, such as `-1..1`, `mapgi,torch` or `mean=127.5,std=127.5`."""
        tight = re.sub(r"\s*([,=])\s*", r"\1", text.lower())
        words = [w for w in _SEPARATOR.split(_NORMALIZE.sub(r"0..1,mean=\1,std=\2", tight)) if w]
        settings = dict(word.split("=", 1) for word in words if "=" in word)
        words += ["pad"] * ("fill" in settings or "top-left" in words)
        flags = {*STEPS, "auto", "bgr", "rgb", "top-left"}
        scalings = [_scaling(word) for word in words if "=" not in word and word not in flags]
        for key in settings.keys() - {"mean", "std", "window", "resize", "fill"}:
            raise _unknown(f"{key}=")
        if len(scalings) > 1 or len(FITS & {*words}) > 1 or {"bgr", "rgb"} <= set(words):
            raise DataError(f"--preprocess {text!r} names choices that exclude each other.")
        resize = settings.get("resize", "bilinear")
        if (resize := _FILTER_ALIASES.get(resize, resize)) not in FILTERS:
            raise DataError(f"--preprocess resize= takes one of {', '.join(FILTERS)}.")
        if not (fill := settings.get("fill", "0")).isdecimal() or int(fill) > 255:
            raise DataError("--preprocess fill= takes one whole number from 0 to 255.")

        scaling = scalings[0] if scalings else None
        if "mean" in settings or "std" in settings:
            mean, std = _numbers(settings.get("mean", "0")), _numbers(settings.get("std", "1"))
            scaling = _normalized(scaling, mean, std)
        base = scaling or Preprocess(auto=True)
        if not all(1e-9 < std < 1e9 for std in base.std) or max(map(abs, base.mean)) > 1e9:
            raise DataError(f"--preprocess {text!r} scales pixels beyond what a model can take.")
        return replace(
            base,
            bgr="bgr" in words or (base.bgr and "rgb" not in words),
            steps=tuple(step for step in STEPS if step in words),
            window=_range(settings["window"]) if "window" in settings else None,
            resize=resize,
            fill=int(fill),
            top_left="top-left" in words,
            names_filter="resize" in settings,
        )

    @staticmethod
    def spanning(low: float, high: float) -> Preprocess:
        """The scaling that takes pixel 0 to `low` and pixel 255 to `high`."""
        std = 255 / (high - low)
        return Preprocess((-low * std + 0.0,), (std,))

    @property
    def per_channel(self) -> bool:
        """True when no single scale and zero point can express the scaling."""
        return len(set(self.mean)) > 1 or len(set(self.std)) > 1

    @property
    def unscaled(self) -> Preprocess:
        """The same host steps and channel order, handing the model the plain pixel."""
        return replace(self, mean=(0.0,), std=(1.0,), auto=False)

    def scaled_as(self, other: Preprocess) -> Preprocess:
        """These host steps with the other's scaling."""
        return replace(self, mean=other.mean, std=other.std, bgr=self.bgr or other.bgr, auto=False)

    def scales_like(self, other: Preprocess) -> bool:
        """Whatever the order of the channels."""
        return sorted(zip(self.mean, self.std)) == sorted(zip(other.mean, other.std))

    def framed_as(self, other: Preprocess) -> Preprocess:
        """With the other's way to the input's aspect ratio."""
        wanted = ({*self.steps} - FITS) | ({*other.steps} & FITS)
        steps = tuple(step for step in STEPS if step in wanted)
        return replace(self, steps=steps, fill=other.fill, top_left=other.top_left)

    @property
    def may_choose_filter(self) -> bool:
        return self.resize == "bilinear" and not self.names_filter

    @property
    def host_words(self) -> list[str]:
        """The host's steps, as the option has them."""
        words = list(self.steps)
        if "pad" in self.steps:
            words += [f"fill={self.fill}"] * bool(self.fill) + ["top-left"] * self.top_left
        if self.window:
            words.insert(0, f"window={_text(self.window[:1])}..{_text(self.window[1:])}")
        return words if self.resize == "bilinear" else [*words, f"resize={self.resize}"]

    def resized_by(self, name: str) -> Preprocess:
        return replace(self, resize=name, names_filter=True)

    @property
    def host_steps(self) -> list[str]:
        """What the program on the device must do to a frame, beyond a bilinear resize."""
        fill = f"pixels of {self.fill}" if self.fill else "black"
        place = "below and to the right" if self.top_left else "centred"
        steps = [STEPS[step].format(fill=fill, place=place) for step in self.steps]
        if self.window:
            steps.insert(0, "map values {:g}..{:g} to 0..255, and clip".format(*self.window))
        if self.resize == "tensorflow":
            steps.append("resize bilinearly without antialiasing, as TensorFlow and OpenCV do")
        elif self.resize != "bilinear":
            steps.append(f"resize with the {self.resize} filter")
        return [*steps, "order the channels blue, green, red"] if self.bgr else steps

    def apply(self, pixels: Array) -> Array:
        """Scale channels-last RGB pixels to what the model takes."""
        if len(self.mean) > 1 and len(self.mean) != pixels.shape[-1]:
            raise DataError(
                f"--preprocess {self} is for {len(self.mean)} channels, "
                f"but the model takes {pixels.shape[-1]}."
            )
        values = self._ordered(pixels).astype(np.float32)
        # Broadcasting over 3 numbers is several times slower than over whole rows.
        rows = values.reshape(len(values), -1)
        rows -= np.tile(np.array(self.mean, np.float32), rows.shape[1] // len(self.mean))
        rows /= np.tile(np.array(self.std, np.float32), rows.shape[1] // len(self.std))
        return rows.reshape(values.shape)

    def undo(self, values: Array) -> Array:
        """The pixels that `apply` would turn into these values."""
        return self._ordered(
            values.astype(np.float32) * np.array(self.std, np.float32)
            + np.array(self.mean, np.float32)
        )

    def _ordered(self, pixels: Array) -> Array:
        if not self.bgr or pixels.shape[-1] < 3:
            return pixels
        return pixels[..., [2, 1, 0, *range(3, pixels.shape[-1])]]

    def __str__(self) -> str:
        """Text that `parse` reads back."""
        words = self.host_words
        for name, preset in PRESETS.items():
            same = (preset.mean, preset.std) == (self.mean, self.std)
            if same and not self.auto:
                order = [] if self.bgr == preset.bgr else ["bgr" if self.bgr else "rgb"]
                return ",".join([*words, name, *order])
        if self.auto:
            words.append("auto")
        else:
            words += ["0..255"] * _are_fractions(self.mean, self.std)
            words += [f"mean={_text(self.mean)}", f"std={_text(self.std)}"]
        return ",".join(words + ["bgr"] * self.bgr)


PRESETS = {
    "0..255": Preprocess(),
    "0..1": Preprocess(std=(255.0,)),
    "-1..1": Preprocess((127.5,), (127.5,)),
    "torch": Preprocess((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "caffe": Preprocess((103.939, 116.779, 123.68), (1.0, 1.0, 1.0), bgr=True),
}
ALIASES = {
    **dict.fromkeys(["raw", "none", "0-255", "efficientnet"], "0..255"),
    **dict.fromkeys(["unit", "0-1"], "0..1"),
    **dict.fromkeys(["tf", "mobilenet", "inception", "-1-1"], "-1..1"),
    **dict.fromkeys(["torchvision", "imagenet", "densenet"], "torch"),
    **dict.fromkeys(["vgg", "resnet50"], "caffe"),
}


def _scaling(word: str) -> Preprocess:
    if preset := PRESETS.get(ALIASES.get(word, word)):
        return preset
    if not _RANGE.fullmatch(word):
        raise _unknown(word)
    return Preprocess.spanning(*_range(word))


def _normalized(
    base: Preprocess | None, mean: tuple[float, ...], std: tuple[float, ...]
) -> Preprocess:
    """A mean and deviation, in the units of the range that came with them."""
    base = base or PRESETS["0..1" if _are_fractions(mean, std) else "0..255"]
    if base.per_channel or min(std) <= 0 or len({len(mean), len(std)} - {1}) > 1:
        raise DataError(
            "--preprocess takes mean= and std= as one number or one a channel, with std above 0, "
            "and not together with torch or caffe."
        )
    means, stds = np.broadcast_arrays(mean, std)
    return Preprocess(
        tuple(round(base.mean[0] + m * base.std[0], 9) for m in means.tolist()),
        tuple(round(s * base.std[0], 9) for s in stds.tolist()),
    )


def _are_fractions(mean: tuple[float, ...], std: tuple[float, ...]) -> bool:
    """Numbers like torchvision's, which make no sense on a scale of 0..255."""
    return max(*mean, *std) <= 1 and (max(mean) > 0 or min(std) < 1)


def _numbers(text: str) -> tuple[float, ...]:
    parts = text.strip("[](),").split(",")
    if not all(re.fullmatch(_NUMBER, part) for part in parts):
        raise DataError(f"--preprocess expected numbers separated by commas, not {text!r}.")
    return tuple(map(float, parts))


def _range(text: str) -> tuple[float, float]:
    match = _RANGE.fullmatch(text)
    if not match or float(match[1]) >= float(match[2]):
        raise DataError(f"--preprocess expected a range LOW..HIGH, not {text!r}.")
    return float(match[1]), float(match[2])


def _text(numbers: tuple[float, ...]) -> str:
    return ",".join(np.format_float_positional(n, precision=9, trim="-") for n in numbers)


def _unknown(word: str) -> DataError:
    return DataError(
        f"--preprocess does not know {word!r}. It takes a scaling ({', '.join(PRESETS)}, any "
        f"LOW..HIGH, or mean=M,std=S) and any of bgr, {', '.join(STEPS)}, fill=LEVEL, top-left, "
        "window=LOW..HIGH, resize=FILTER, separated by commas."
    )
