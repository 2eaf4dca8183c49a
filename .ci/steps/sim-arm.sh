# shellcheck shell=bash
# The NEON and sdot kernels, held to the plain version under emulation.
apt_install qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross

export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER='qemu-aarch64 -L /usr/aarch64-linux-gnu'
test_on() {
    QEMU_CPU=$1 VTA_EXPECT_KERNELS=$2 VTA_RANDOM_CASES=$3 cross_cargo test --locked \
        --target aarch64-unknown-linux-gnu -p vta-sim --test sim -- "${@:4}"
}
test_on neoverse-n1 sdot,neon 90 kernels::random kernels::the_ corpus::each_core
# An Ultra96's processor, which has no sdot and must not be given one.
test_on cortex-a53 neon 10 kernels::random kernels::the_
