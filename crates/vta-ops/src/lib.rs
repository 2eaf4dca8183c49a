//! Tensor operators as VTA kernels.
