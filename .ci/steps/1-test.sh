# shellcheck shell=bash
# The README's test command, which needs no corpus, and then the tests that do.
env -u VTA_CORPUS cargo test --workspace
cargo test --workspace --tests --no-fail-fast -- --ignored corpus
