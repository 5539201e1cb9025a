#!/usr/bin/env bash
# Usage: fuzz.sh TIME PACKAGE...
# Runs each fuzz test of the packages for that long. Go writes an input that fails to the package's testdata; commit it with the fix.
set -euo pipefail
cd "$(dirname "$0")/.."

time=$1 found=
shift
while read -r dir; do
	for name in $(sed -n 's/^func \(Fuzz\w*\)(.*/\1/p' "$dir"/*.go); do
		echo "$name in ${dir#"$PWD"/}"
		go test -vet=off -run '^$' -fuzz "^$name\$" -fuzztime "$time" -fuzzminimizetime 2s "$dir" </dev/null | tail -n 20
		found=yes
	done
done < <(go list -f '{{.Dir}}' "$@")
[[ -n $found ]] || { echo "No fuzz test is in $*." >&2 && exit 1; }
