#!/usr/bin/env bash
# Usage: go-program.sh PACKAGE VERSION
# Prints the path of that version of a Go program, which is built once for all of a user's clones.
# It stays out of go.mod, where its dependencies would move Kubernetes' own.
set -euo pipefail

package=$1 version=$2
name=${package##*/}

# A linter can read only the Go that built it, or an older one.
go_version=$(go env GOVERSION | grep -o 'go[0-9][0-9a-z.]*' | head -n 1)
dir=${XDG_CACHE_HOME:-$HOME/.cache}/atoll/$name-$version-$go_version

if [[ ! -x $dir/$name ]]; then
	echo "Building $name $version" >&2
	GOBIN=$dir GOTOOLCHAIN=$go_version go install "$package@$version"
fi
echo "$dir/$name"
