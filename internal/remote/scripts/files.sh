# shellcheck shell=sh
# Usage: CACHE-DIRECTORY FUNCTION [ARG...]
# Paths start with / or ./, so none is taken for an option.

digests=$1/digests
shift
umask 077
TZ=UTC0
export TZ

fail() {
	printf '%s\n' "$*" >&2
	exit 1
}

has() { command -v "$1" >/dev/null; }

has stat || fail "the host lacks the program stat: install coreutils or busybox"

# Sets what is known of a file without reading it. The digest that is remembered at $entry holds while $stamp does.
look() {
	facts=$(stat -L -c '%d-%i/%s/%y %z/%f/%u/%g/%U/%G' "$1") || exit
	IFS=/ read -r inode size times attributes <<-END
		$facts
	END
	entry=$digests/$inode
	stamp="$size $times"
}

# Smaller files are hashed at once, and would only fill the cache.
large() { [ "$size" -ge 1048576 ]; }

# Sets $digest, to "-" if no program here can. openssl takes longer to start, but uses the processor's SHA instructions.
measure() {
	digest=
	if large && has openssl; then digest=$(openssl dgst -sha256 -r <"$1" 2>/dev/null) || digest=; fi
	for program in sha256sum 'shasum -a 256' 'openssl dgst -sha256 -r' 'busybox sha256sum'; do
		[ -z "$digest" ] || break
		if has "${program%% *}"; then digest=$($program <"$1" 2>/dev/null) || digest=; fi
	done
	digest=${digest%% *}
	digest=${digest:--}
}

# Sets $digest from the cache, or fails.
recall() {
	large && [ -f "$entry" ] && read -r digest remembered <"$entry" && [ "$remembered" = "$stamp" ]
}

# Usage: remember FILE DIGEST. A cache that cannot be written costs only time.
remember() {
	look "$1"
	if large && [ "$2" != - ]; then
		{ (umask 022 && mkdir -p "${digests%/*}") && mkdir -p "$digests" && echo "$2 $stamp" >|"$entry"; } 2>/dev/null
	fi
	return 0
}

# Prints a line for each path.
describe() {
	for path; do
		if [ ! -e "$path" ]; then
			echo missing
			continue
		fi
		look "$path"
		digest=
		if [ -f "$path" ]; then recall || measure "$path"; fi
		printf '%s\n' "$digest/$size/$attributes"
	done
}

# Usage: survey FILE SIZE DIGEST TEMPORARY-PREFIX
# Clears what cut uploads have left, and prints whether there is gzip and what is at FILE.
survey() {
	rm -f "$4"*
	if has gzip; then echo gzip; else echo plain; fi
	# A link is replaced, so that no mode or owner is set through it.
	if [ ! -e "$1" ] || { [ -h "$1" ] && [ -f "$1" ]; }; then echo missing && return; fi
	look "$1"
	digest=
	if [ -f "$1" ] && [ "$size" = "$2" ] && ! recall; then
		measure "$1"
		[ "$digest" != "$3" ] || remember "$1" "$3"
	fi
	printf '%s\n' "$digest/$size/$attributes"
}

# Usage: give PATH USER GROUP
give() {
	[ -z "$2" ] || chown -- "$2" "$1" || exit
	[ -z "$3" ] || chgrp -- "$3" "$1" || exit
}

# Usage: correct FILE DIGEST MODE USER GROUP. The mode comes last, as a new owner clears setuid.
correct() {
	give "$1" "$4" "$5"
	chmod "$3" "$1" || exit
	remember "$1" "$2"
}

# Usage: make_directory DIRECTORY MODE
make_directory() {
	[ -n "$1" ] && [ ! -d "$1" ] || return 0
	make_directory "${1%/*}" "$2"
	# Another upload may be making it too.
	complaint=$(mkdir -m "$2" "$1" 2>&1) || [ -d "$1" ] || fail "$complaint"
	sync "${1%/*}/" || exit
}

# Usage: move FROM TO DIGEST
move() {
	[ ! -d "$2" ] || fail "$2 is a directory"
	replaced=
	if [ -f "$2" ]; then
		look "$2"
		replaced=$entry
	fi
	sync "$1" && mv -f "$1" "$2" || exit
	[ ! -f "$replaced" ] || rm -f "$replaced"
	remember "$2" "$3"
	sync "${2%/*}/" || exit
	[ "${1%/*}" = "${2%/*}" ] || sync "${1%/*}/"
}

# Usage: rename FROM TO
rename() {
	look "$1"
	recall || digest=-
	move "$1" "$2" "$digest"
}

# Usage: commit TEMPORARY FILE DIGEST MODE
commit() {
	chmod "$4" "$1" || exit
	move "$1" "$2" "$3"
}

# Usage: receive TEMPORARY FILE DIGEST MODE USER GROUP DIRECTORY-MODE SIZE gzip|plain
# If the host cannot hash, this prints "unverified" and leaves the commit to the caller.
receive() {
	temporary=$1
	directory=${2%/*}
	if [ ! -d "$directory/" ]; then
		make_directory "$directory" "$7"
		give "$directory" "$5" "$6"
	fi
	trap 'rm -f "$temporary"' EXIT
	trap 'exit 1' HUP INT TERM PIPE
	set -C
	exec 3>"$temporary"
	# An unknown user fails now, not after the transfer.
	give "$temporary" "$5" "$6"
	if [ "$9" = gzip ]; then gzip -dc >&3 || exit; else cat >&3 || exit; fi
	exec 3>&-
	look "$temporary"
	[ "$size" = "$8" ] || fail "only $size of $8 bytes arrived"
	# The disk works while the processor hashes.
	if large; then sync "$temporary" & fi
	flushing=$!
	measure "$temporary"
	[ -z "$flushing" ] || wait "$flushing" || exit
	if [ "$digest" = - ]; then
		trap - EXIT
		echo unverified
		return
	fi
	[ "$digest" = "$3" ] || fail "what arrived has the SHA-256 $digest, not $3: did the local file change?"
	commit "$@"
}

"$@"
