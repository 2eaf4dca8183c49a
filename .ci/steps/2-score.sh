# shellcheck shell=bash
# The release build against the corpus. Speed is left to benchmarks.
"$VTA_CORPUS/../score" --corpus "$VTA_CORPUS" results timing board cores faults

apt_install time
most=0
while read -r job; do
    kilobytes=$(/usr/bin/time -f %M target/release/vta-run "$VTA_CORPUS/$job" 2>&1 >/dev/null)
    most=$((kilobytes > most ? kilobytes : most))
done < <(tail -n +2 "$VTA_CORPUS/reference.csv" | cut -d, -f1)
echo "the hungriest corpus job takes $most kB"
test "$most" -lt 64000
