#!/usr/bin/env bash
# Fails with advice unless Go is as new as go.mod asks.
set -euo pipefail
cd "$(dirname "$0")/.."

need=$(sed -n 's/^go //p' go.mod)
# A Go that may fetch a newer toolchain does so here, and answers with that one's version.
have=$(go env GOVERSION | sed 's/^[^0-9]*\([0-9.]*\).*/\1/') || have=

if ! printf '%s\n' "$need" "$have" | sort --check=quiet --version-sort; then
	echo "atoll needs Go $need or later, and found ${have:-none that works}. Install it from https://go.dev/dl/ and put it first in PATH." >&2
	exit 1
fi
