# Build with a toolchain that rpm does not know of.
%bcond_with rustup

# The release of rdma-core whose library the compat package stands in for.
%global rdma_core 65.0

# Only the library in the loader's path is offered to other packages.
%global __provides_exclude_from ^%{_libdir}/(%{name}|rsocket)/.*$

Name:           librdmacm-rs
Version:        0.1.0
Release:        1%{?dist}
Summary:        RDMA connection manager in Rust
# Ours is BSD-2-Clause. The rest is Rust's standard library, and the crates in cargo-vendor.txt.
License:        BSD-2-Clause AND ISC AND MIT AND Unicode-3.0 AND (Apache-2.0 OR MIT) AND (Apache-2.0 OR BSD-2-Clause OR MIT) AND (MIT OR Unlicense)
# "make rpm" makes it from a git clone, with the crates in vendor/.
Source0:        %{name}-%{version}.tar.gz

# The preload has assembly for these only.
ExclusiveArch:  x86_64 aarch64

BuildRequires:  binutils
BuildRequires:  gcc
BuildRequires:  make
BuildRequires:  pkgconfig(libibverbs)
%if %{without rustup}
BuildRequires:  cargo >= 1.95
BuildRequires:  rust >= 1.95
%endif

%description
This is a replacement for the connection manager of rdma-core, which sets up
connections over InfiniBand, RoCE and iWARP and provides sockets over them.

The package installs beside the distribution's library. Its command runs one
program on a private copy of ours, looks inside programs that run on it, and
finds out why RDMA does not connect.

%package        compat
Summary:        RDMA connection manager in Rust, for every program
Requires:       %{name}%{?_isa} = %{version}-%{release}
Provides:       librdmacm = %{rdma_core}
Provides:       librdmacm%{?_isa} = %{rdma_core}
# Not Obsoletes: a host changes only when its owner asks, and can change back.
Conflicts:      librdmacm

%description    compat
This is a replacement for the connection manager of rdma-core, which sets up
connections over InfiniBand, RoCE and iWARP and provides sockets over them.

The package takes the place of the distribution's library for every program.

%prep
%autosetup
tail -n +1 vendor/*/LICENSE* >LICENSE.dependencies

%build
export CARGO_HOME=$PWD/cargo-home CARGO_NET_OFFLINE=true CARGO_TARGET_DIR=target
%make_build

%install
export CARGO_TARGET_DIR=target
%make_install PREFIX=%{_prefix} LIBDIR=%{_libdir}
cd %{buildroot}

# The command's package has copies, since it installs without the other.
cp --remove-destination .%{_libdir}/librdmacm.so.1 .%{_libdir}/%{name}/librdmacm.so
cp --remove-destination .%{_libdir}/rsocket/librspreload.so .%{_libdir}/%{name}
find .%{_libdir} -type f -name '*.so*' -exec chmod 755 {} +

# These are in rdma-core-devel, which cannot be replaced in part.
rm -r .%{_includedir} .%{_libdir}/pkgconfig .%{_mandir}/man3 .%{_mandir}/man7
rm .%{_libdir}/librdmacm.a .%{_libdir}/librdmacm.so

%check
# The suite boots kernels that it must download.
%{buildroot}%{_bindir}/rdmacm --version | grep -F %{version}
%{buildroot}%{_bindir}/rdmacm run --sockets -- true

%files
%license LICENSE LICENSE.dependencies cargo-vendor.txt
%doc README.md docs/*.md
%{_bindir}/rdmacm
%{_libdir}/%{name}/
%{_mandir}/man1/rdmacm.1*

%files compat
%license LICENSE
%doc docs/differences.md
%{_libdir}/librdmacm.so.1
%{_libdir}/librdmacm.so.1.*
%{_libdir}/rsocket/

%changelog
* Fri Jan 01 2027 Librdmacmrs maintainers <maintainers@users.noreply.librdmacmrs.example> - 0.1.0-1
- The library, the preload and the command, with the ABI of rdma-core 65
