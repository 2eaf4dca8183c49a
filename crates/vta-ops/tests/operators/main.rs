//! Kernels against plain integer computations, the checker and the timing model.

mod random;
mod support;
