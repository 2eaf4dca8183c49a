//! Collective communication between VTA devices, on threads or MPI.
