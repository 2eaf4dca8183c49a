//! Spreading work over several devices, on threads or under `mpirun`.
