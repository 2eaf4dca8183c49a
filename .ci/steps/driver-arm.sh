# shellcheck shell=bash
# Builds for both kinds of board, checks the glibc that the binaries need, and runs them and the
# tests of the crates that a board uses under qemu-user. One unoptimised build serves all of that.

apt_install qemu-user libc6-armhf-cross libc6-arm64-cross binutils
pip_install cargo-zigbuild==0.24.1 ziglang==0.15.2
cross_cargo --version
build_like_the_tests
model=${CARGO_TARGET_DIR:-target}/debug/vta-model

export PATH=$CROSS_RUST/bin:$CI_TOOLS/python/bin:$PATH CARGO_TARGET_DIR=target/cross CARGO_INCREMENTAL=0
# Only armv7 needs this, but a change of it would rebuild the procedural macros.
export RUSTC_BOOTSTRAP=1
scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill; rm -rf "$scratch"' EXIT
jobs=("$VTA_CORPUS"/{operators/conv-small,standalone/lenet5-layer1,resnet18/c11}/job.json)

# Arguments: the architecture, Rust's target, the emulator, Debian's triplet, and the model's board.
check_board() {
    local architecture=$1 target=$2 emulator="$3 -L /usr/$4" board=$5 file newest
    local built=$CARGO_TARGET_DIR/$target/debug root=$scratch/$board

    PROFILE=dev scripts/build-for-boards "$architecture"
    for file in vta-run libvta_capi.so; do
        newest=$(readelf --version-info "$built/$file" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)
        echo "$architecture $file needs $newest"
        printf '%s\n' "$newest" GLIBC_2.27 | sort -V -C
    done

    # The tests that are skipped compile C for the host, or take minutes under emulation.
    env "CARGO_TARGET_$(tr a-z- A-Z_ <<<"$target")_RUNNER=$emulator" \
        cargo-zigbuild test --quiet --locked --target "$target.2.27" --tests \
        -p vta-hw-config -p vta-isa -p vta-device-api -p vta-check -p vta-workspace -p vta-runtime \
        -p vta-job -p vta-driver -p vta-model -- \
        --skip libcma --skip compiled_c --skip hundred_thousand --skip interleavings::

    $emulator "$built/vta-run" "${jobs[@]}" "$VTA_CORPUS"/geometries/{4x8,i4w4}/job.json
    "$model" serve "$board" "$root" --config "$scratch/published.json" &
    timeout 60 bash -c 'until [ -e "$0" ]; do sleep 0.1; done' "$root/vta.bit"
    VTA_SYSTEM_ROOT=$root $emulator "$built/vta-run" program "$root/vta.bit"
    VTA_SYSTEM_ROOT=$root $emulator "$built/vta-run" "${jobs[@]}" --device "$board"
}

echo '{"HW_VER": "0.0.1"}' >"$scratch/published.json"
check_board aarch64 aarch64-unknown-linux-gnu qemu-aarch64 aarch64-linux-gnu ultra96
# conda-forge has no standard library for armv7, so it is built from its sources.
export CARGO_UNSTABLE_BUILD_STD=std,panic_unwind
check_board armv7 armv7-unknown-linux-gnueabihf qemu-arm arm-linux-gnueabihf pynq
