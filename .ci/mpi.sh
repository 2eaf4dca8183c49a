# shellcheck shell=bash
# What the steps that use MPI share. Source it after lib.sh.

export VTA_MPIRUN=$PWD/.ci/mpirun
export MPI_VTA_RUN=$PWD/target/mpi/vta-run

# Installs Open MPI, and leaves a debug build of vta-run with the mpi feature in $MPI_VTA_RUN.
mpi_build() {
    apt_install openmpi-bin libopenmpi-dev libclang-dev iproute2
    build_like_the_tests --features vta-run/mpi --test cli --test sessions
    install -D target/debug/vta-run "$MPI_VTA_RUN"
}

# mpi_run RANKS COMMAND...
mpi_run() {
    "$VTA_MPIRUN" "$@"
}
