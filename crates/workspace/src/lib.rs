//! A pool of temporary VTA device buffers.
