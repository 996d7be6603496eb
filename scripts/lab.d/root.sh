# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The lab's Debian root, seen from the machine: create it, and run commands in it.

readonly SUITE=trixie
readonly ROOT=$LAB/root

# The machine's own Debian mirror, or nothing to leave the choice to debootstrap.
debian_mirror() {
	if [[ -n ${ISCSI_RS_MIRROR:-} ]]; then
		echo "$ISCSI_RS_MIRROR"
		return
	fi
	# shellcheck disable=SC2016 # The $(...) fields are apt's.
	apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Created-By: Packages' |
		sed -n 1p
}

install_bootstrap_tools() {
	command -v apt-get >/dev/null || die "the lab needs a Debian or Ubuntu machine"
	apt-get update || echo "some package lists could not be updated"
	DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
		debootstrap debian-archive-keyring
}

bootstrap_root() {
	local mirror
	if ! command -v debootstrap >/dev/null ||
		[[ ! -e /usr/share/keyrings/debian-archive-keyring.gpg ]]; then
		install_bootstrap_tools
	fi
	mirror=$(debian_mirror)
	rm -rf --one-file-system "$ROOT"
	# In a namespace, so that an interrupted run leaves no mounts behind.
	unshare --mount debootstrap --variant=minbase "$SUITE" "$ROOT" ${mirror:+"$mirror"}
	sed -n "1s/ $SUITE / $SUITE-backports /p" "$ROOT/etc/apt/sources.list" \
		>"$ROOT/etc/apt/sources.list.d/backports.list"
	printf '#!/bin/sh\nexit 101\n' >"$ROOT/usr/sbin/policy-rc.d"
	chmod +x "$ROOT/usr/sbin/policy-rc.d"
}

# Lets the root reach packages the way the machine does. Several commands may be starting at once.
copy_network_settings() (
	local file
	exec 9>"$STATE/settings.lock"
	flock 9
	for file in /etc/resolv.conf /etc/hosts /etc/pip.conf; do
		if [[ -e $file ]]; then
			cp --dereference --remove-destination "$file" "$ROOT$file"
		fi
	done
	if [[ -e /etc/ssl/certs/ca-certificates.crt ]]; then
		cp --dereference /etc/ssl/certs/ca-certificates.crt "$ROOT/etc/machine-ca.crt"
	fi
	{
		apt-config dump | grep -i '^Acquire::https\?::Proxy' || true
		echo 'Acquire::https::CAInfo "/etc/machine-ca.crt";'
	} >"$ROOT/etc/apt/apt.conf.d/90machine"
	mkdir -p "$ROOT/lab/cargo"
	file=${CARGO_HOME:-$HOME/.cargo}/config.toml
	if [[ -e $file ]]; then
		cp "$file" "$ROOT/lab/cargo/config.toml"
	fi
)

# A private /dev: package scripts would change the modes of the machine's nodes.
mount_private_dev() {
	local dev=$ROOT/dev node name major minor
	mount -t tmpfs -o mode=755 lab-dev "$dev"
	mkdir "$dev/net" "$dev/pts" "$dev/shm"
	for node in null:1:3 zero:1:5 full:1:7 random:1:8 urandom:1:9 tty:5:0 net/tun:10:200; do
		IFS=: read -r name major minor <<<"$node"
		mknod -m 666 "$dev/$name" c "$major" "$minor"
	done
	mount --bind /dev/pts "$dev/pts"
	mknod -m 666 "$dev/ptmx" c 5 2
	ln -s /proc/self/fd "$dev/fd"
	ln -s fd/0 "$dev/stdin"
	ln -s fd/1 "$dev/stdout"
	ln -s fd/2 "$dev/stderr"
}

# The copy of the user's key stays in memory, and goes with the namespace.
lend_signing_key() {
	local folder=$ROOT/run/signing
	mount -t tmpfs -o mode=755 lab-run "$ROOT/run"
	mkdir -m 700 "$folder"
	cp "$SIGNING_KEY" "$folder/key"
	cp "${SIGNING_CERT:-$SIGNING_KEY}" "$folder/certificate"
	cp "${SIGNING_PIN_FILE:-/dev/null}" "$folder/pin"
}

# Runs in fresh mount and PID namespaces, which take every mount and process with them.
enter_root() {
	local name passed=()
	mount --bind "$ROOT" "$ROOT"
	mount_private_dev
	mount -t proc proc "$ROOT/proc"
	mount -t sysfs -o ro sysfs "$ROOT/sys"
	mkdir -p "$ROOT/src"
	mount --bind "$CHECKOUT" "$ROOT/src"
	[[ -z ${SIGNING_KEY:-} ]] || lend_signing_key
	for name in TERM CI http_proxy https_proxy no_proxy PIP_INDEX_URL "${!ISCSI_RS_@}"; do
		if [[ -v $name ]]; then
			passed+=("$name=${!name}")
		fi
	done
	# The kernel allows no user namespace below a plain chroot, and native-build needs one.
	cd "$ROOT" || exit
	mount --move . /
	exec chroot . env -i -C /src HOME=/root LANG=C.UTF-8 \
		PATH=/lab/venv/bin:/lab/cargo/bin:/usr/sbin:/usr/bin \
		CARGO_HOME=/lab/cargo CARGO_TARGET_DIR=/lab/target \
		CARGO_HTTP_CAINFO=/etc/machine-ca.crt PIP_CERT=/etc/machine-ca.crt \
		PYTHONDONTWRITEBYTECODE=1 "${passed[@]}" "$@"
}

in_root() {
	unshare --mount --pid --fork --kill-child "$CHECKOUT/scripts/lab" --enter "$@"
}
