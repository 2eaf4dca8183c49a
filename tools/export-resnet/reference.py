"""Computes an exported graph in NumPy integers, and checks vta-run's outputs against it.

Example: python reference.py resnet18/resnet18.graph out/logits.npy
"""

import argparse
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from windows import Array, conv2d, max_pool2d

NODE = re.compile(r"^(\S+) = (\w+)\((.*)\)$", re.MULTILINE)
ATTRIBUTE = re.compile(r"(\w+)=(\[.*?\]|-?\d+)")
LEAST_NONZERO = 0.05
LEAST_LEVELS = 32
MOST_SATURATED = 0.01


def _bias_add(x: Array, bias: Array) -> Array:
    total: Array = x + bias.reshape(-1, *[1] * (x.ndim - 2))
    return total


def _requantize(x: Array, bias: Array | None = None, **attributes: int) -> Array:
    shifted = (x if bias is None else _bias_add(x, bias)) >> attributes.get("shift", 0)
    return np.clip(
        shifted, attributes.get("min", -128), attributes.get("max", 127)
    ).astype(np.int8)


def _conv2d(x: Array, weight: Array, stride: int, padding: int) -> Array:
    # Every partial sum is an integer far below 2**53, so doubles are exact, and faster.
    return conv2d(
        x.astype(np.float64), weight.astype(np.float64), stride, padding
    ).astype(np.int32)


OPERATORS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, shift=0: a.astype(np.int32) + (b.astype(np.int32) << shift),
    "bias_add": _bias_add,
    "conv2d": _conv2d,
    "matmul": lambda a, b: a.astype(np.int32) @ b.astype(np.int32),
    "max_pool2d": max_pool2d,
    "requantize": _requantize,
    "reshape": lambda x, shape: x.reshape(shape),
    "sum": lambda x, axis: x.sum(axis=axis, dtype=np.int32),
}


def evaluate(graph: str, tensors: dict[str, Array]) -> dict[str, Array]:
    """Every computed node of a graph as the exporter writes it, given its weights and inputs."""
    values: dict[str, Array] = {}
    for name, operator, arguments in NODE.findall(graph):
        if operator not in ("input", "weight"):
            attributes = {
                key: json.loads(value) for key, value in ATTRIBUTE.findall(arguments)
            }
            names = ATTRIBUTE.sub("", arguments).replace(",", " ").split()
            operands = [
                values[name] if name in values else tensors[name] for name in names
            ]
            values[name] = OPERATORS[operator](*operands, **attributes)
    return values


def activations_are_healthy(values: dict[str, Array]) -> bool:
    """Prints how each int8 layer uses its range. Equal outputs prove little if one is flat."""
    print(f"{'layer':22}{'nonzero':>9}{'saturated':>11}{'levels':>8}")
    healthy = True
    for name, value in values.items():
        if value.dtype == np.int8:
            nonzero, saturated = (
                np.mean(value != 0),
                np.mean((value == 127) | (value == -128)),
            )
            levels = len(np.unique(value))
            fine = nonzero >= LEAST_NONZERO and levels >= LEAST_LEVELS
            fine = fine and saturated <= MOST_SATURATED
            remark = "" if fine else "  dead or saturated"
            print(f"{name:22}{nonzero:9.1%}{saturated:11.3%}{levels:8}{remark}")
            healthy = healthy and bool(fine)
    return healthy


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("graph", type=Path, help="the exported graph")
    parser.add_argument(
        "logits", type=Path, nargs="*", help=".npy files that vta-run wrote"
    )
    parser.add_argument(
        "--image", type=Path, help="the input (default: image.npy by the graph)"
    )
    arguments = parser.parse_args()
    tensors = load_file(arguments.graph.with_suffix(".safetensors"))
    tensors["image"] = np.load(
        arguments.image or arguments.graph.with_name("image.npy")
    )
    values = evaluate(arguments.graph.read_text(encoding="utf-8"), tensors)
    passed = activations_are_healthy(values)
    for path in arguments.logits:
        equal = np.array_equal(np.load(path), values["logits"])
        print(f"{path}: {'equal' if equal else 'DIFFERS'}")
        passed = passed and equal
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
