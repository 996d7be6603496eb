# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Set-up steps that show progress and run only once. The caller sets STATE to a folder.

die() {
	echo "lab: $*" >&2
	exit 1
}

# step NAME TITLE RECIPE COMMAND...: runs COMMAND unless it has already succeeded for RECIPE.
step() {
	mkdir -p "$STATE"
	locked_step "$@" 8>"$STATE/$1.lock"
}

locked_step() {
	local name=$1 title=$2 recipe=$3 started=$SECONDS job ticks=0
	local stamp=$STATE/$name.done log=$STATE/$name.log
	shift 3
	# Another command may be in the middle of this step.
	flock 8
	if [[ -e $stamp && $(<"$stamp") == "$recipe" ]]; then
		return
	fi
	rm -f "$stamp"
	printf 'lab: %s ' "$title" >&2
	"$@" >"$log" 2>&1 </dev/null 8>&- &
	job=$!
	while kill -0 "$job" 2>/dev/null; do
		sleep 0.5
		if ((++ticks % 10 == 0)); then
			printf . >&2
		fi
	done
	if ! wait "$job"; then
		echo " failed" >&2
		tail -n 30 "$log" >&2
		die "could not finish: $title"
	fi
	echo " $((SECONDS - started)) s" >&2
	echo "$recipe" >"$stamp"
}

apt_install() {
	DEBIAN_FRONTEND=noninteractive flock "$STATE/apt.lock" apt-get install -y --no-install-recommends \
		-o Dpkg::Options::=--force-unsafe-io -o APT::Keep-Downloaded-Packages=false "$@"
}

refresh_and_install() {
	flock "$STATE/apt.lock" apt-get update
	apt_install "$@"
}

# install_step NAME TITLE PACKAGE...
install_step() {
	step "$1" "$2" "${*:3}" refresh_and_install "${@:3}"
}
