"""Turns the floating-point network into an int8 graph.

An integer q with exponent e stands for q * 2**e, so changing scale is a shift.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from resnet import IMAGE_SIZE, POOL_KERNEL, POOL_PADDING, POOL_STRIDE, Block, Layer, ResNet
from windows import Array

SAMPLES_PER_IMAGE = 8192
CLIPPING_OCTAVES = 3


def to_int8(values: Array, exponent: int) -> Array:
    """Rounds to the nearest multiple of 2**exponent."""
    return np.clip(np.rint(values / 2.0**exponent), -128, 127).astype(np.int8)


def best_exponent(values: Array) -> int:
    """The exponent with the least squared error, which may clip a few outliers."""
    widest = int(np.ceil(np.log2(max(float(np.abs(values).max()), 1e-12) / 127)))

    def error(exponent: int) -> float:
        return float(np.square(to_int8(values, exponent) * 2.0**exponent - values).sum())

    return min(range(widest - CLIPPING_OCTAVES, widest + 1), key=error)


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

    def exponent(self, *names: str) -> int:
        """One exponent that suits all of these tensors."""
        return best_exponent(np.concatenate([s for name in names for s in self._samples[name]]))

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

    def __init__(self, network: ResNet, calibration: Calibration, weights_file: str) -> None:
        self._calibration = calibration
        self._lines: list[str] = []
        self.weights: dict[str, Array] = {}
        self.image_exponent = calibration.exponent(network.stem.name)
        x = Value("image", self.image_exponent)
        self._lines.append(f"image = input(int8[batch, 3, {IMAGE_SIZE}, {IMAGE_SIZE}])")
        for stage in network.stages:
            # Whatever is added within a stage must have the same scale.
            exponent = calibration.exponent(*(block.name for block in stage))
            if stage is network.stages[0]:
                x = self._stem(network.stem, x, exponent)
            for block in stage:
                x = self._block(block, x, exponent)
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

    def _parameters(self, layer: Layer, x: Value, gain: float = 1) -> tuple[Array, Array, int]:
        """Integer weights, the bias, and the sums' exponent, for an input `gain` times too large."""
        exponent = best_exponent(layer.weight / gain)
        weight = to_int8(layer.weight / gain, exponent)
        # Rounding the weights moves each channel's mean, and the bias can move it back.
        lost = layer.weight - weight * 2.0**exponent * gain
        drift = lost.reshape(*lost.shape[:2], -1).sum(axis=2)
        bias = layer.bias + drift @ self._calibration.channel_means(layer.name)
        exponent += x.exponent
        return weight, np.rint(bias / 2.0**exponent).astype(np.int64), exponent

    def _requantize(self, name: str, sums: Value, bias: Array, exponent: int, relu: bool) -> Value:
        shift = exponent - sums.exponent
        if shift < 0:
            raise ValueError(f"{name} gives almost nothing but zeros; calibrate on other images")
        # A shift rounds down, so half a step is added first.
        rounding = self._weight(f"{name}.bias", (bias + (1 << shift >> 1)).astype(np.int32))
        floor = ", min=0" if relu else ""
        self._lines.append(f"{name} = requantize({sums.name}, {rounding}, shift={shift}{floor})")
        return Value(name, exponent)

    def _conv(self, layer: Layer, x: Value, exponent: int, relu: bool) -> Value:
        weight, bias, sums_exponent = self._parameters(layer, x)
        self._lines.append("")
        operands = f"{x.name}, {self._weight(f'{layer.name}.weight', weight)}"
        window = f"stride={layer.stride}, padding={layer.padding}"
        sums = Value(f"{layer.name}.sums", sums_exponent)
        self._lines.append(f"{sums.name} = conv2d({operands}, {window})")
        return self._requantize(layer.name, sums, bias, exponent, relu)

    def _stem(self, stem: Layer, image: Value, exponent: int) -> Value:
        x = self._conv(stem, image, exponent, relu=True)
        window = f"kernel={POOL_KERNEL}, stride={POOL_STRIDE}, padding={POOL_PADDING}"
        self._lines.append(f"maxpool = max_pool2d({x.name}, {window})")
        return Value("maxpool", exponent)

    def _block(self, block: Block, x: Value, exponent: int) -> Value:
        inner = self._conv(block.first, x, self._calibration.exponent(block.second.name), relu=True)
        branch = self._conv(block.second, inner, exponent, relu=False)
        if block.shortcut:
            x = self._conv(block.shortcut, x, exponent, relu=False)
        self._lines.append(f"{block.name}.sums = add({branch.name}, {x.name})")
        self._lines.append(f"{block.name} = requantize({block.name}.sums, min=0)")
        return Value(block.name, exponent)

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
        features = self._requantize("avgpool", sums, np.zeros(channels), exponent, relu=True)
        weight, bias, exponent = self._parameters(layer, features, gain=pixels / 2**octaves)
        self._lines.append("")
        self._lines.append(f"fc.sums = matmul(avgpool, {self._weight('fc.weight', weight.T)})")
        # Left in 32 bits: eight would tie the best classes.
        offsets = self._weight("fc.bias", bias.astype(np.int32))
        self._lines.append(f"logits = bias_add(fc.sums, {offsets})")
        return Value("logits", exponent)
