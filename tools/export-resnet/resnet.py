"""The trained floating-point network, with batch norm folded into its convolutions."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from safetensors.numpy import load_file

from windows import Array, conv2d, max_pool2d

IMAGE_SIZE = 224
CROP_FRACTION = 0.95
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
BATCH_NORM_EPSILON = 1e-5
POOL_KERNEL, POOL_STRIDE, POOL_PADDING = 3, 2, 1


@dataclass
class Layer:
    """A convolution (OIHW weights) or the classifier (classes by features)."""

    name: str
    weight: Array
    bias: Array
    stride: int = 1

    @property
    def padding(self) -> int:
        return int(self.weight.shape[-1]) // 2


@dataclass
class Block:
    """Two convolutions and a shortcut around them."""

    name: str
    first: Layer
    second: Layer
    shortcut: Layer | None


@dataclass
class ResNet:
    """A ResNet of basic blocks."""

    stem: Layer
    blocks: list[Block]
    classifier: Layer

    def logits(
        self, image: Array, observe: Callable[[str, Array], None] = lambda *_: None
    ) -> Array:
        """Classifies one image, showing `observe` what each layer reads and each block gives."""

        def convolve(layer: Layer, x: Array) -> Array:
            observe(layer.name, x)
            y: Array = conv2d(x, layer.weight, layer.stride, layer.padding)
            y += layer.bias[:, None, None]
            return y

        x = np.maximum(convolve(self.stem, image[None]), 0)
        x = max_pool2d(x, POOL_KERNEL, POOL_STRIDE, POOL_PADDING)
        for block in self.blocks:
            branch = convolve(block.second, np.maximum(convolve(block.first, x), 0))
            if block.shortcut:
                x = convolve(block.shortcut, x)
                observe(f"{block.shortcut.name}.result", x)
            x = np.maximum(branch + x, 0)
            observe(block.name, x)
        features = x.mean(axis=(2, 3))
        observe(self.classifier.name, features)
        logits: Array = features[0] @ self.classifier.weight.T + self.classifier.bias
        return logits


def load_resnet(path: Path) -> ResNet:
    """Reads a safetensors file with timm's or torchvision's parameter names."""
    parameters = load_file(path)
    if "layer1.0.conv3.weight" in parameters:
        raise ValueError(
            f"{path} has bottleneck blocks; only basic blocks are supported"
        )

    def parameter(name: str) -> Array:
        if name not in parameters:
            raise ValueError(f"{path} has no tensor `{name}`; is it a ResNet-18?")
        return parameters[name].astype(np.float32)

    def folded(conv: str, norm: str, stride: int) -> Layer:
        deviation = np.sqrt(parameter(f"{norm}.running_var") + BATCH_NORM_EPSILON)
        gain = parameter(f"{norm}.weight") / deviation
        weight = parameter(f"{conv}.weight") * gain[:, None, None, None]
        bias = parameter(f"{norm}.bias") - gain * parameter(f"{norm}.running_mean")
        return Layer(conv.removesuffix(".0"), weight, bias, stride)

    def block(name: str) -> Block:
        shortcut = None
        if f"{name}.downsample.0.weight" in parameters:
            shortcut = folded(f"{name}.downsample.0", f"{name}.downsample.1", 2)
        first = folded(f"{name}.conv1", f"{name}.bn1", 2 if shortcut else 1)
        return Block(name, first, folded(f"{name}.conv2", f"{name}.bn2", 1), shortcut)

    def stage(name: str) -> list[Block]:
        blocks = [block(f"{name}.0")]
        while f"{name}.{len(blocks)}.conv1.weight" in parameters:
            blocks.append(block(f"{name}.{len(blocks)}"))
        return blocks

    stem = folded("conv1", "bn1", 2)
    blocks = [block for number in range(1, 5) for block in stage(f"layer{number}")]
    return ResNet(
        stem, blocks, Layer("fc", parameter("fc.weight"), parameter("fc.bias"))
    )


def load_image(path: Path) -> Array:
    """A photograph's centre, resized and normalised as in training, as CHW."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    side = min(image.size) * CROP_FRACTION
    left, top = (image.width - side) / 2, (image.height - side) / 2
    box = (left, top, left + side, top + side)
    pixels = np.asarray(
        image.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC, box)
    )
    normalised: Array = (pixels / 255 - IMAGENET_MEAN) / IMAGENET_STD
    return normalised.transpose(2, 0, 1).astype(np.float32)
