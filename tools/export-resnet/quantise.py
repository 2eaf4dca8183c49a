"""Turns the floating-point network into an int8 graph.

An integer q with exponent e stands for q * 2**e, so changing scale is a shift.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from resnet import (
    IMAGE_SIZE,
    POOL_KERNEL,
    POOL_PADDING,
    POOL_STRIDE,
    Block,
    Layer,
    ResNet,
)
from windows import Array

SAMPLES_PER_IMAGE = 8192
CLIPPING_OCTAVES = 3


def to_int8(values: Array, exponent: int) -> Array:
    """Rounds to the nearest multiple of 2**exponent."""
    return np.clip(np.rint(values / 2.0**exponent), -128, 127).astype(np.int8)


def weights_to_int8(weight: Array, exponent: int) -> Array:
    """Rounds so that each kernel keeps its sum.

    Neighbouring pixels are alike, so a kernel's rounding errors matter mostly through their total.
    The weights that were nearest to rounding the other way are the ones that do.
    """
    exact = np.clip(weight / 2.0**exponent, -128, 127).reshape(*weight.shape[:2], -1)
    rounded = np.rint(exact)
    missing = np.rint((exact - rounded).sum(axis=2, keepdims=True))
    nearness = np.argsort(
        np.argsort((rounded - exact) * np.sign(missing), axis=2), axis=2
    )
    rounded += np.sign(missing) * (nearness < np.abs(missing))
    return to_int8(rounded, 0).reshape(weight.shape)


def best_exponent(values: Array) -> int:
    """The exponent with the least squared error, which may clip a few outliers."""
    widest = int(np.ceil(np.log2(max(float(np.abs(values).max()), 1e-12) / 127)))

    def error(exponent: int) -> float:
        return float(
            np.square(to_int8(values, exponent) * 2.0**exponent - values).sum()
        )

    return min(range(widest - CLIPPING_OCTAVES, widest + 1), key=error)


def shift_between(fine: int, coarse: int, name: str) -> int:
    if coarse < fine:
        raise ValueError(
            f"{name} gives almost nothing but zeros; calibrate on other images"
        )
    return coarse - fine


class Calibration:
    """What the float network's tensors look like on some images."""

    def __init__(self, network: ResNet, images: Iterable[Array]) -> None:
        self._samples: dict[str, list[Array]] = defaultdict(list)
        self._means: dict[str, list[Array]] = defaultdict(list)
        self._random = np.random.default_rng(0)
        self.shapes: dict[str, tuple[int, ...]] = {}
        for image in images:
            network.logits(image, self._observe)

    def _observe(self, name: str, x: Array) -> None:
        self.shapes[name] = x.shape
        self._samples[name].append(self._random.choice(x.ravel(), SAMPLES_PER_IMAGE))
        self._means[name].append(x.reshape(x.shape[1], -1).mean(axis=1))

    def exponent(self, name: str) -> int:
        return best_exponent(np.concatenate(self._samples[name]))

    def channel_means(self, name: str) -> Array:
        means: Array = np.mean(self._means[name], axis=0)
        return means


@dataclass
class Value:
    """A node of the graph and the exponent of its integers."""

    name: str
    exponent: int


class QuantisedResNet:
    """The text of the graph, its weights, and the exponents of its input and output."""

    def __init__(
        self, network: ResNet, calibration: Calibration, weights_file: str
    ) -> None:
        self._calibration = calibration
        self._lines: list[str] = []
        self.weights: dict[str, Array] = {}
        self.image_exponent = calibration.exponent(network.stem.name)
        x = Value("image", self.image_exponent)
        self._lines.append(f"image = input(int8[batch, 3, {IMAGE_SIZE}, {IMAGE_SIZE}])")
        x = self._stem(
            network.stem, x, calibration.exponent(network.blocks[0].first.name)
        )
        for block in network.blocks:
            x = self._block(block, x)
        logits = self._head(network, x)
        self.logits_exponent = logits.exponent
        header = [
            "vta-graph 1",
            f"# image: normalised RGB, in units of 2^{self.image_exponent}",
            f"# logits: in units of 2^{self.logits_exponent}",
            f'tensors "{weights_file}"',
            "",
        ]
        self.text = "\n".join([*header, *self._lines, f"output {logits.name}", ""])

    def _weight(self, name: str, values: Array) -> str:
        self.weights[name] = np.ascontiguousarray(values)
        self._lines.append(f"{name} = weight({values.dtype}{list(values.shape)})")
        return name

    def _parameters(
        self, layer: Layer, x: Value, gain: float = 1
    ) -> tuple[Array, Array, int]:
        """Integer weights, the bias, and the sums' exponent, for an input `gain` times too large."""
        exponent = best_exponent(layer.weight / gain)
        weight = weights_to_int8(layer.weight / gain, exponent)
        # Rounding the weights moves each channel's mean, and the bias can move it back.
        lost = layer.weight - weight * 2.0**exponent * gain
        drift = lost.reshape(*lost.shape[:2], -1).sum(axis=2)
        bias = layer.bias + drift @ self._calibration.channel_means(layer.name)
        exponent += x.exponent
        return weight, np.rint(bias / 2.0**exponent).astype(np.int64), exponent

    def _requantize(
        self, name: str, sums: Value, bias: Array, exponent: int, relu: bool = True
    ) -> Value:
        shift = shift_between(sums.exponent, exponent, name)
        # A shift rounds down, so half a step is added first.
        rounding = self._weight(
            f"{name}.bias", (bias + (1 << shift >> 1)).astype(np.int32)
        )
        floor = ", min=0" if relu else ""
        self._lines.append(
            f"{name} = requantize({sums.name}, {rounding}, shift={shift}{floor})"
        )
        return Value(name, exponent)

    def _conv(self, layer: Layer, x: Value) -> tuple[Value, Array]:
        """The sums, and the bias that they still lack."""
        weight, bias, exponent = self._parameters(layer, x)
        self._lines.append("")
        operands = f"{x.name}, {self._weight(f'{layer.name}.weight', weight)}"
        window = f"stride={layer.stride}, padding={layer.padding}"
        self._lines.append(f"{layer.name}.sums = conv2d({operands}, {window})")
        return Value(f"{layer.name}.sums", exponent), bias

    def _stem(self, stem: Layer, image: Value, exponent: int) -> Value:
        x = self._requantize(stem.name, *self._conv(stem, image), exponent)
        window = f"kernel={POOL_KERNEL}, stride={POOL_STRIDE}, padding={POOL_PADDING}"
        self._lines.append(f"maxpool = max_pool2d({x.name}, {window})")
        return Value("maxpool", exponent)

    def _block(self, block: Block, x: Value) -> Value:
        exponent = self._calibration.exponent
        inner = self._requantize(
            block.first.name, *self._conv(block.first, x), exponent(block.second.name)
        )
        if block.shortcut:
            name = block.shortcut.name
            x = self._requantize(
                name,
                *self._conv(block.shortcut, x),
                exponent(f"{name}.result"),
                relu=False,
            )
        branch, bias = self._conv(block.second, inner)
        # The shortcut joins the 32-bit sums, so that the branch is rounded only once.
        total = Value(f"{block.name}.sums", branch.exponent)
        shift = shift_between(branch.exponent, x.exponent, block.name)
        self._lines.append(
            f"{total.name} = add({branch.name}, {x.name}, shift={shift})"
        )
        return self._requantize(block.name, total, bias, exponent(block.name))

    def _head(self, network: ResNet, x: Value) -> Value:
        """Averages by summing: the division goes into the classifier's weights and loses no bits."""
        layer = network.classifier
        _, channels, height, width = self._calibration.shapes[x.name]
        pixels = height * width
        octaves = (pixels - 1).bit_length()
        self._lines += [
            "",
            f"pixels = reshape({x.name}, shape=[-1, {channels}, {pixels}])",
            "avgpool.sums = sum(pixels, axis=2)",
        ]
        sums = Value("avgpool.sums", x.exponent - octaves)
        exponent = max(self._calibration.exponent(layer.name), sums.exponent)
        features = self._requantize("avgpool", sums, np.zeros(channels), exponent)
        weight, bias, exponent = self._parameters(
            layer, features, gain=pixels / 2**octaves
        )
        self._lines.append("")
        self._lines.append(
            f"fc.sums = matmul(avgpool, {self._weight('fc.weight', weight.T)})"
        )
        # Left in 32 bits: eight would tie the best classes.
        offsets = self._weight("fc.bias", bias.astype(np.int32))
        self._lines.append(f"logits = bias_add(fc.sums, {offsets})")
        return Value("logits", exponent)
