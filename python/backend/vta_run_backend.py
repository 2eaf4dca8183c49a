"""Builds wheels with maturin, after building the `vta-run` command and the C library for them.

Run as a script, it takes the flags of `maturin build`.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, Mapping, Sequence

import maturin
from maturin import (
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]

ROOT = Path(__file__).resolve().parents[2]
# What maturin adds to the wheel, in the folders of a wheel's data.
BUNDLED = ROOT / "python/bundled"


def bundle(flags: Sequence[str]) -> None:
    """Builds the command and the library as maturin will build the module, given these flags."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--profile", default="release")
    parser.add_argument("--target")
    parser.add_argument("--no-default-features", action="store_true")
    known, _ = parser.parse_known_args(flags)
    # Names of functions are a quarter of the wheel. maturin's build sees this too.
    os.environ.setdefault("CARGO_PROFILE_RELEASE_STRIP", "symbols")
    command = [
        os.environ.get("CARGO", "cargo"),
        "build",
        "--locked",
        "--profile",
        known.profile,
    ]
    # With the module among the packages, every crate gets the features that it will have under
    # maturin, and is compiled only once.
    command += ["-p", "vta-run", "-p", "vta-capi", "-p", "vta-python"]
    command += ["--message-format", "json-render-diagnostics"]
    command += ["--target", known.target] if known.target else []
    command += ["--no-default-features"] if known.no_default_features else []
    messages = subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, check=True
    ).stdout
    built = [
        Path(name)
        for line in messages.splitlines()
        for name in json.loads(line).get("filenames", [])
    ]

    package = BUNDLED / "platlib/vta_run"
    places = {
        "vta-run": BUNDLED / "scripts",
        "libvta_capi.so": package / "lib",
        "libvta_capi.dylib": package / "lib",
    }
    empty_bundle()
    for file in built:
        if file.name in places:
            places[file.name].mkdir(parents=True)
            shutil.copy(file, places[file.name])
    shutil.copytree(ROOT / "crates/vta-capi/include", package / "include")


def empty_bundle() -> None:
    shutil.rmtree(BUNDLED, ignore_errors=True)
    BUNDLED.mkdir()


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    bundle(maturin.get_maturin_pep517_args(config_settings))
    return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)


def build_editable(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    bundle(maturin.get_maturin_pep517_args(config_settings))
    return maturin.build_editable(wheel_directory, config_settings, metadata_directory)


def build_sdist(
    sdist_directory: str, config_settings: Mapping[str, Any] | None = None
) -> str:
    empty_bundle()
    return maturin.build_sdist(sdist_directory, config_settings)


if __name__ == "__main__":
    given = sys.argv[1:]
    if not any(flag.startswith("--profile") for flag in given):
        given.append("--profile=release")
    bundle(given)
    sys.exit(
        subprocess.run(
            [sys.executable, "-m", "maturin", "build", *given], cwd=ROOT, check=False
        ).returncode
    )
