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

# shellcheck source=/dev/null
release=$(source /etc/os-release && echo "$VERSION_CODENAME")

# The machine's own sources, so that a local mirror is used. It sets sources.
find_sources() {
	# shellcheck disable=SC2016 # apt fills these in.
	mapfile -t sources < <(apt-get indextargets --format '$(ORIGIN) deb $(REPO_URI) $(RELEASE) $(COMPONENT)' \
		'Identifier: Packages' "Release: $release" | sed -En 's/^(Debian|Ubuntu) //p' | sort -u)
	((${#sources[@]} > 0))
}
