#!/usr/bin/env bash
# Usage: as-root.sh COMMAND [ARG...]
# Runs a command as root, through sudo unless the caller is root already.
set -euo pipefail

((EUID != 0)) || exec "$@"

if ! command -v sudo >/dev/null; then
	echo "This step needs root, and sudo is not installed: $*" >&2
	exit 1
fi

# sudo clears the environment, and not every policy allows --preserve-env.
kept=()
for name in CI "${!ATOLL_@}"; do
	[[ ! -v $name ]] || kept+=("$name=${!name}")
done
exec sudo env "${kept[@]}" "$@"
