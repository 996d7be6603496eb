# SPDX-License-Identifier: GPL-2.0
#
# Build it in the checkout:
#   rpmbuild -bb --build-in-place scripts/packaging/iscsi-rs.spec
# With --define "kdir TREE" --define "krelease RELEASE", the modules are built for that kernel, and
# their package takes the place of the one for DKMS. See stage for signing.

%global debug_package %{nil}
# Stripping a module would remove its signature.
%global __brp_strip %{nil}
%global __brp_strip_comment_note %{nil}

Name: iscsi-rs
Version: %(scripts/packaging/version)
Release: 1%{?dist}
Summary: iSCSI initiator in Rust
License: GPL-2.0-only
BuildRequires: cargo >= 1.85, make

%description
An iSCSI initiator that takes the place of iscsi_tcp and ib_iser, and works with
the unmodified iscsiadm and iscsid. It adds error recovery levels 1 and 2,
several connections in a session, and reconnects that need no daemon.

%package common
Summary: Rules that load the iSCSI initiator in Rust
BuildArch: noarch
Requires: kmod

%description common
With these rules for modprobe and dracut, whatever asks for iscsi_tcp or ib_iser
gets the modules of iscsi-rs. A kernel that lacks them keeps the stock drivers.

%package -n iscsictl
Summary: Control program for iSCSI sessions that need no daemon
Requires: kmod
Recommends: iscsi-rs-modules

%description -n iscsictl
iscsictl discovers targets, and makes, saves and watches the sessions of the
iscsi_tcp_rs driver. Its systemd unit logs the saved sessions in at boot.

%if %{defined kdir}
%package -n kmod-iscsi-rs-%{krelease}
Summary: Modules of the iSCSI initiator in Rust, built for one kernel
Requires: iscsi-rs-common >= %{version}, kernel-uname-r = %{krelease}
Requires(post): kmod
Requires(postun): kmod
Provides: iscsi-rs-modules = %{version}
Conflicts: iscsi-rs-dkms

%description -n kmod-iscsi-rs-%{krelease}
These modules take the place of iscsi_tcp and ib_iser, and need no compiler.
%else
%package dkms
Summary: Source of the iSCSI initiator in Rust, for DKMS
BuildArch: noarch
Requires: iscsi-rs-common = %{version}-%{release}
Requires: kernel-devel, make, rust, bindgen-cli
Requires(post): dkms
Requires(preun): dkms
Provides: iscsi-rs-modules = %{version}

%description dkms
DKMS builds the modules for each kernel whose headers come with Rust metadata.
Any other kernel keeps the stock drivers.
%endif

%build
make iscsictl

%install
export KERNEL_HOOKS=kernel-install
scripts/packaging/stage common %{buildroot}
scripts/packaging/stage iscsictl %{buildroot}
%if %{defined kdir}
scripts/packaging/stage modules %{buildroot} %{kdir}
%else
scripts/packaging/stage dkms %{buildroot}
%endif
rm -r %{buildroot}%{_datadir}/initramfs-tools
mv %{buildroot}%{_datadir}/zsh/vendor-completions %{buildroot}%{_datadir}/zsh/site-functions

%post -n iscsictl
# The units are never started or stopped here: stopping iscsictl.service logs sessions out.
[ "$1" -gt 1 ] || systemctl enable iscsictl.service iscsictl-policy.service || :

%preun -n iscsictl
[ "$1" -gt 0 ] || systemctl disable iscsictl.service iscsictl-policy.service || :

%files common
%license COPYING
%{_prefix}/lib/modprobe.d/iscsi-rs.conf
%{_prefix}/lib/modules-load.d/iscsi-rs.conf
%{_prefix}/lib/dracut/modules.d/96iscsi-rs
%{_prefix}/lib/dracut/modules.d/96iscsictl

%files -n iscsictl
%license COPYING
%doc README.md CHANGELOG.md Documentation
%{_prefix}/sbin/iscsictl
%{_prefix}/lib/systemd/system/iscsictl*
%{_prefix}/lib/udev/rules.d/90-iscsictl.rules
%{_datadir}/iscsictl
%{_prefix}/lib/kernel/install.d/99-iscsictl.install
%{_mandir}/man8/iscsictl*
%{_datadir}/bash-completion/completions/iscsictl
%{_datadir}/zsh/site-functions/_iscsictl
%{_datadir}/fish/vendor_completions.d/iscsictl.fish

%if %{defined kdir}
%post -n kmod-iscsi-rs-%{krelease}
depmod %{krelease}

%postun -n kmod-iscsi-rs-%{krelease}
[ ! -e /lib/modules/%{krelease}/modules.order ] || depmod %{krelease}

%posttrans -n kmod-iscsi-rs-%{krelease}
hook=%{_prefix}/lib/kernel/install.d/99-iscsictl.install
[ ! -x "$hook" ] || "$hook"

%files -n kmod-iscsi-rs-%{krelease}
%{_prefix}/lib/modules/%{krelease}/updates/iscsi-rs
%else
%post dkms
dkms add iscsi-rs/%{version} --rpm_safe_upgrade || :
%{_datadir}/iscsi-rs/install-for-all || :

%posttrans dkms
# Only now has an upgrade removed the old modules.
hook=%{_prefix}/lib/kernel/install.d/99-iscsictl.install
[ ! -x "$hook" ] || "$hook"

%preun dkms
dkms remove iscsi-rs/%{version} --all --rpm_safe_upgrade || :

%files dkms
%{_prefix}/src/iscsi-rs-%{version}
%{_prefix}/lib/kernel/install.d/39-iscsi-rs.install
%{_datadir}/iscsi-rs
%endif
