# shellcheck shell=bash
# Formatting, lints and documentation.
cargo fmt --all --check
cargo clippy --workspace --all-targets --locked -- -D warnings
RUSTDOCFLAGS='-D warnings' cargo doc --workspace --lib --no-deps --locked

pip_install ruff mypy numpy safetensors huggingface_hub pillow
mapfile -t python_files < <(git ls-files '*.py')
"$CI_PYTHON" -m ruff check "${python_files[@]}"
"$CI_PYTHON" -m ruff format --check "${python_files[@]}"
for folder in $(dirname "${python_files[@]}" | sort -u); do
    "$CI_PYTHON" -m mypy --disallow-untyped-defs --ignore-missing-imports "$folder"/*.py
done
