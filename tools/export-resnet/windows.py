"""Convolution and max pooling of NCHW arrays, in the arrays' own type."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]


def _windows(x: Array, kernel: int, stride: int, padding: int, fill: float) -> Array:
    edges = ((0, 0), (0, 0), (padding, padding), (padding, padding))
    padded = np.pad(x, edges, constant_values=fill)
    every = sliding_window_view(padded, (kernel, kernel), axis=(2, 3))  # type: ignore[call-overload,unused-ignore]
    strided: Array = every[:, :, ::stride, ::stride]
    return strided


def conv2d(x: Array, weight: Array, stride: int, padding: int) -> Array:
    """Convolves with square OIHW weights."""
    images = _windows(x, weight.shape[2], stride, padding, 0)
    return np.stack(
        [np.tensordot(weight, image, ((1, 2, 3), (0, 3, 4))) for image in images]
    )


def max_pool2d(x: Array, kernel: int, stride: int, padding: int) -> Array:
    """Takes each window's largest value; padding never wins."""
    largest: Array = _windows(x, kernel, stride, padding, x.min()).max(axis=(4, 5))
    return largest
