# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# For workers that share a list of jobs and one output.

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Succeeds for only one caller.
claim() {
	mkdir "$work/claim.$1" 2>/dev/null
}

# Shows the input in one piece: as it comes if nothing else is being shown, and otherwise after that.
show() {
	local log writer
	log=$(mktemp -p "$work")
	cat <&0 >"$log" &
	writer=$!
	flock "$work" tail -n +1 -s 0.2 -f --pid="$writer" "$log" 3>&- 4<&- &
	wait "$writer"
}
