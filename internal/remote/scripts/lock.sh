# shellcheck shell=sh
# Usage: SECONDS DESCRIPTION
# Prints "busy DESCRIPTION", or "held". It then answers each line of input with "held", until the input ends or is silent for SECONDS.
#
# Each contender makes a claim and only then looks for others, so of two at least one sees the other.
# A claim is named after its process, so that of a dead one can be removed with no race.
# The lock file itself is for k0sctl, which respects one that was touched in the last 30 seconds.

lock=/run/lock/k0sctl
[ -d /run/lock ] && [ -w /run/lock ] || lock=/tmp/k0sctl.lock
umask 022
set -C
trap '' PIPE

# Sets $process to the ID and the start time of a live process.
identify() {
	{ read -r process <"/proc/$1/stat"; } 2>/dev/null || return
	# shellcheck disable=SC2086 # The fields are wanted.
	set -- "$1" ${process##*) }
	process=$1-${21}
	[ "$2" != Z ]
}

busy() {
	rm -f "$claim"
	printf 'busy %s\n' "$1"
	exit
}

identify $$ || { echo "/proc is not mounted" >&2 && exit 1; }
claim=$lock.claim-$process
printf '%s\n' "$2" >"$claim" || exit

for other in "$lock".claim-*; do
	[ "$other" != "$claim" ] || continue
	owner=${other##*.claim-}
	if identify "${owner%-*}" && [ "$process" = "$owner" ]; then busy "$(cat "$other" 2>/dev/null)"; fi
	rm -f "$other"
done

if [ -f "$lock" ]; then
	read -r first <"$lock"
	age=$(($(date +%s) - $(stat -c %Y "$lock")))
	[ "${first%% *}" = atoll ] || [ "${age#-}" -ge 30 ] || busy "k0sctl $first"
fi
rm -f "$lock"
printf 'atoll %s\n' "$2" >"$lock" || busy ''
echo held

# Counting ticks, unlike comparing times, is right when the clock is set.
{
	while sleep 1 && echo tick; do :; done 2>/dev/null &
	while read -r _ && echo beat; do :; done
	echo end
} | {
	silent=0
	while [ "$silent" -le "$1" ] && read -r event && [ "$event" != end ] && [ -f "$claim" ]; do
		silent=$((silent + 1))
		if [ "$event" = beat ]; then
			silent=0
			touch -c "$lock"
			echo held
		fi
	done
	[ ! -f "$claim" ] || rm -f "$lock" "$claim"
	echo free
}
