#!/usr/bin/env bash
# Usage: e2e.sh TIMEOUT PATTERN SKIP-PATTERN
# Runs the end-to-end tests as root, and fails where go test would pass without having tested.
set -euo pipefail
cd "$(dirname "$0")/.."

timeout=$1 pattern=$2 skip=$3
log=.build/e2e.log

# Any password prompt comes now, not after the compiler.
hack/as-root.sh true
go test -count=1 -v -vet=off -timeout "$timeout" -run "$pattern" -skip "$skip" -exec "'$PWD/hack/as-root.sh'" ./test/e2e 2>&1 | tee "$log"

if ! grep -q '^=== RUN' "$log" || grep -q '^testing: warning: no tests to run' "$log"; then
	echo "No end-to-end test matches '$pattern'." >&2
	exit 1
fi
if [[ ${CI:-} == true ]] && grep '^ *--- SKIP' "$log" >&2; then
	echo "Under CI a skipped end-to-end test is a failure." >&2
	exit 1
fi
