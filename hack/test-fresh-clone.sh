#!/usr/bin/env bash
# Checks that "make up", "make down" and "make install" work in a fresh clone of the last commit.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
clone=$scratch/clone installed=$scratch/usr/bin/atoll
lab=fresh-$$
cleanup() {
	[[ ! -x $clone/bin/atoll ]] || make -C "$clone" down LAB="$lab"
	[[ ! -x $installed ]] || hack/as-root.sh "$installed" lab down --name "$lab"
	rm -rf "$scratch" ".build/$lab.kubeconfig"
}
trap cleanup EXIT

# A port that nothing on this machine listens on.
port=18080
while (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do port=$((port + 1)); done

git clone --quiet "file://$PWD" "$clone"
make -C "$clone" up LAB="$lab" PORT="$port" | tee "$clone/up.log"
grep -q '^hostname: web-' "$clone/up.log"
grep -q "make down LAB=$lab" "$clone/up.log"

make -C "$clone" down LAB="$lab"
if hack/as-root.sh "$clone/bin/atoll" lab list | grep -w "$lab"; then
	echo "\"make down\" left the lab behind." >&2
	exit 1
fi

make -C "$clone" install PREFIX="$scratch/usr"
rm -rf "$clone"
hack/up.sh "$lab" "$port" "$installed" | grep '^hostname: web-'
echo "\"make up\" and \"make install\" work in a fresh clone."
