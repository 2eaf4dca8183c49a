# shellcheck shell=bash
# Exports ResNet-18, runs it under every strategy on 1 to 4 devices, on threads and under MPI, and
# compares each result with NumPy's.
source .ci/mpi.sh
mpi_build
pip_install -r tools/export-resnet/requirements.txt
# Only for the photographs that it ships.
pip_install --no-deps scikit-image
export PYTHONDONTWRITEBYTECODE=1
export OPENBLAS_NUM_THREADS=1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

photos=$("$CI_PYTHON" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/skimage/data
"$CI_PYTHON" tools/export-resnet/export_resnet.py --out "$work" \
    "$photos"/{astronaut.png,camera.png,coins.png,gravel.png,rocket.jpg} \
    --classify "$photos"/{chelsea.png,coffee.png} | tee "$work/export.txt"
grep -q 'agrees on 2 of 2' "$work/export.txt"

graph=(graph "$work/resnet18.graph" "$work/image.npy")
"$MPI_VTA_RUN" "${graph[@]}" --out "$work/one"
for devices in 2 3 4; do
    for strategy in batch channels contracted rows pipeline; do
        flags=(--mesh "$devices" --split "$strategy")
        [ "$strategy" != pipeline ] || flags=(--stages "$devices")
        "$MPI_VTA_RUN" "${graph[@]}" "${flags[@]}" --out "$work/threads-$strategy-$devices" >/dev/null
        mpi_run "$devices" "$MPI_VTA_RUN" "${graph[@]}" "${flags[@]}" --out "$work/mpi-$strategy-$devices" >/dev/null
    done
done
# Only rank 0 has the files here, and the ranks talk TCP.
(cd "$work" && MPI_RACK=1 mpi_run 4 "$MPI_VTA_RUN" graph resnet18.graph image.npy \
    --mesh 2x2 --split batch,channels --out rack >/dev/null)
"$CI_PYTHON" tools/export-resnet/reference.py "$work/resnet18.graph" "$work"/*/logits.npy

for boards in 1 8; do
    "$MPI_VTA_RUN" graph examples/resnet18.graph --mesh "$boards" --mode timing --json
done | "$CI_PYTHON" -c '
import json, sys
one, eight = (json.loads(line)["throughput"] for line in sys.stdin)
print(f"8 boards have {eight / one:.2f} times the throughput of one")
sys.exit(eight < 7 * one)'
