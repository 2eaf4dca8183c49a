# shellcheck shell=bash
# What the steps in .ci/steps share. Source it from the repository's root.

export CI_TOOLS=${CI_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/vta-ci}
export CI_PYTHON=$CI_TOOLS/python/bin/python
export VTA_CORPUS=${VTA_CORPUS:-$(realpath ../shared/corpus)}
CROSS_RUST_VERSION=1.94.0
CROSS_RUST=$CI_TOOLS/rust-$CROSS_RUST_VERSION
mkdir -p "$CI_TOOLS"

# Installs those of the Debian packages that are missing.
apt_install() {
    local package missing=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    apt-get update -qq || true
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=300 "${missing[@]}" >/dev/null
}

# Builds the binaries into target/debug. Any other choice of packages would change their
# dependencies' features, and so build everything again.
build_like_the_tests() {
    cargo test --quiet --locked --workspace --no-run "$@"
}

# Installs Python packages for $CI_PYTHON.
pip_install() {
    "$CI_PYTHON" -m pip install -q --disable-pip-version-check "$@"
}

# conda-forge's cargo, which has the standard libraries for aarch64 Linux and macOS, and the
# sources to build the one for armv7. Its output goes to target/cross.
cross_cargo() {
    (
        flock 9
        [ -e "$CROSS_RUST/complete" ] && exit
        rm -rf "$CROSS_RUST"
        micromamba create -q -y -p "$CROSS_RUST" -c conda-forge --no-deps \
            {rust,rust-src,rust-std-{x86_64-unknown-linux-gnu,aarch64-unknown-linux-gnu,aarch64-apple-darwin}}="$CROSS_RUST_VERSION" >&2 &&
            touch "$CROSS_RUST/complete"
    ) 9>"$CI_TOOLS/rust.lock" || return
    PATH=$CROSS_RUST/bin:$PATH CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target/cross} cargo "$@"
}

[ -x "$CI_PYTHON" ] || python3 -m venv "$CI_TOOLS/python"
