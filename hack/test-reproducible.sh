#!/usr/bin/env bash
# Usage: test-reproducible.sh ARCH...
# Makes those parts of the release again in a clone of the last commit, as another user might, and compares them with dist/.
set -euo pipefail
cd "$(dirname "$0")/.."

clone=$(mktemp -d)
trap 'rm -rf "$clone"' EXIT
(
	umask 077
	git clone --quiet "file://$PWD" "$clone"
	TZ=Asia/Tokyo make -C "$clone" dist ARCH="$*"
)
(cd dist && sha256sum --check "$clone/dist/SHA256SUMS")
