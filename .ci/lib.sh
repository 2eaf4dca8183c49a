# shellcheck shell=bash
# What the steps in .ci/steps share. Source it from the repository's root.

export CI_TOOLS=${CI_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/vta-ci}
export CI_PYTHON=$CI_TOOLS/python/bin/python
export VTA_CORPUS=${VTA_CORPUS:-$(realpath ../shared/corpus)}
VTA_RUN=$PWD/target/debug/vta-run
mkdir -p "$CI_TOOLS"

# Runs a command while no other step runs one under the same name.
# in_turn NAME COMMAND...
in_turn() {
    flock "$CI_TOOLS/$1.lock" "${@:2}"
}

# Installs those of the Debian packages that are missing.
apt_install() {
    local package missing=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    in_turn apt apt-get update -qq || true
    DEBIAN_FRONTEND=noninteractive in_turn apt apt-get install -y -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=300 "${missing[@]}" >/dev/null
}

# Builds $VTA_RUN and the other binaries. Any other choice of packages would change their
# dependencies' features, and so build everything again.
build_like_the_tests() {
    cargo test --quiet --locked --workspace --no-run "$@"
}

# Installs Python packages for $CI_PYTHON.
pip_install() {
    in_turn pip "$CI_PYTHON" -m pip install -q --disable-pip-version-check "$@"
}

[ -x "$CI_PYTHON" ] || python3 -m venv "$CI_TOOLS/python"
