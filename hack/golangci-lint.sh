#!/usr/bin/env bash
# Usage: golangci-lint.sh VERSION ARG...
# Runs that version of golangci-lint, which is built once for all of a user's clones.
# It stays out of go.mod, where its dependencies would move Kubernetes' own.
set -euo pipefail

version=$1
shift

# The linter can read only the Go that built it, or an older one.
go_version=$(go env GOVERSION | grep -o 'go[0-9][0-9a-z.]*' | head -n 1)
dir=${XDG_CACHE_HOME:-$HOME/.cache}/atoll/golangci-lint-$version-$go_version

if [[ ! -x $dir/golangci-lint ]]; then
	echo "Building golangci-lint $version"
	GOBIN=$dir GOTOOLCHAIN=$go_version go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$version"
fi
exec "$dir/golangci-lint" "$@"
