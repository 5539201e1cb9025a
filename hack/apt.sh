# shellcheck shell=bash
# Functions for the scripts that use apt.

hack=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

if ! command -v apt-get >/dev/null; then
	echo "atoll builds on Debian or Ubuntu, because it bundles files from their packages. The executable runs on any Linux." >&2
	exit 1
fi

# A machine that has just booted may still be installing its updates, hence the wait for the lock.
apt_as_root() {
	"$hack/as-root.sh" env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
		apt-get --quiet --yes -o DPkg::Lock::Timeout=300 "$@"
}

# Runs a command, and once more with new package lists if it fails: they may be missing or stale.
retry_after_update() {
	"$@" && return
	echo "Updating the package lists and trying again." >&2
	# One broken third-party source fails the update, though the lists that matter did arrive.
	apt_as_root update || true
	"$@"
}
