#!/usr/bin/env bash
# Usage: install-packages.sh PACKAGE...
# Installs those of the packages that are missing. When none is, it needs neither root nor a network.
set -euo pipefail
# shellcheck source=hack/apt.sh
source "$(dirname "$0")/apt.sh"

missing=()
for package; do
	status=$(dpkg-query --show --showformat '${db:Status-Status}\n' "$package" 2>/dev/null) || true
	grep -qx installed <<<"$status" || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

echo "Installing ${missing[*]}"
retry_after_update apt_as_root install --no-install-recommends "${missing[@]}"
