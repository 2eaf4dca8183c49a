//! Finds the mistakes in a VTA instruction stream without running it.
