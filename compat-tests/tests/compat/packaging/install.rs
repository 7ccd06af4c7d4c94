//! What `make install` puts where, and that `make uninstall` takes it away.

use super::{Body, PREFIX, script};
use anyhow::{Result, ensure};
use compat_tests::Machine;

/// All but the manual pages.
const LAYOUT: &str = "\
bin/rdmacm -> ../lib64/librdmacm-rs/rdmacm
include/infiniband/ib.h 644
include/rdma/ib_user_cm.h 644
include/rdma/rdma_cma.h 644
include/rdma/rdma_cma_abi.h 644
include/rdma/rdma_cma_ext.h 644
include/rdma/rdma_verbs.h 644
include/rdma/rsocket.h 644
lib64/librdmacm-rs/librdmacm.so -> ../librdmacm.so.1
lib64/librdmacm-rs/librdmacm_audit.so 644
lib64/librdmacm-rs/librspreload.so -> ../rsocket/librspreload.so
lib64/librdmacm-rs/rdmacm 755
lib64/librdmacm.a 644
lib64/librdmacm.so -> librdmacm.so.1
lib64/librdmacm.so.1 -> librdmacm.so.1.5.65.0
lib64/librdmacm.so.1.5.65.0 644
lib64/pkgconfig/librdmacm.pc 644
lib64/rsocket/librspreload.so 644
lib64/rsocket/librspreload.so.1 -> librspreload.so
lib64/rsocket/librspreload.so.1.0.0 -> librspreload.so
";

/// Defines `staged TARGET`, which may not build.
const STAGED: &str = r#"
    stage="$PWD/a stage" root="$PWD/a stage/opt/rdma"
    staged() {
        PATH=$PWD:$PATH make -sC "$SOURCE" DESTDIR="$stage" PREFIX=/opt/rdma/ LIBDIR=/opt/rdma/lib64 "$@"
    }
    ln -s /bin/false cargo
"#;

pub const CASES: &[(&str, Body)] = &[
    ("layout", layout),
    ("uninstall_leaves_only_what_was_there", uninstall),
    ("root_runs_ldconfig_unless_staging", ldconfig),
    ("unusable_prefix_is_refused", unusable_prefix),
    ("command_finds_the_libraries", command),
    ("needed_libraries", needed_libraries),
    ("archive_defines_only_the_api", archive),
];

fn expect(machine: &mut Machine, text: &str, wanted: &str) -> Result<()> {
    let output = script(machine, &[("P", PREFIX.get()?)], &[STAGED, text].concat())?;
    ensure!(output == wanted, "the output should have been:\n{wanted}");
    Ok(())
}

fn layout(machine: &mut Machine) -> Result<()> {
    let text = r#"
        umask 077
        staged install && staged install
        find "$root" -xtype l -o -type d ! -perm 755
        find "$root" -name man -prune -o -type f -printf '%P %m\n' -o -type l -printf '%P -> %l\n' | sort
        PKG_CONFIG_PATH=$root/lib64/pkgconfig pkg-config --cflags --libs librdmacm | xargs -n1 | grep -v libnl | xargs
    "#;
    let flags = "-I/opt/rdma/include -L/opt/rdma/lib64 -lrdmacm -libverbs\n";
    expect(machine, text, &[LAYOUT, flags].concat())
}

fn uninstall(machine: &mut Machine) -> Result<()> {
    let text = r#"
        install -D /dev/null "$root/include/rdma/another.h"
        staged install
        test -e "$root/bin/rdmacm"
        staged uninstall
        staged uninstall
        find "$root" ! -type d -printf '%P\n' -o \( -name '*rdmacm*' -o -name rsocket -o -name infiniband \) -print
    "#;
    expect(machine, text, "include/rdma/another.h\n")
}

fn ldconfig(machine: &mut Machine) -> Result<()> {
    let text = r#"
        printf '#!/bin/sh\necho ldconfig\n' >ldconfig
        printf '#!/bin/sh\necho $AS\n' >id
        chmod +x ldconfig id
        unstaged=(DESTDIR= PREFIX="$PWD/prefix" LIBDIR=lib)
        echo staged; AS=0 staged install
        echo user; AS=1000 staged install "${unstaged[@]}"
        echo root; AS=0 staged install "${unstaged[@]}"; AS=0 staged uninstall "${unstaged[@]}"
    "#;
    expect(machine, text, "staged\nuser\nroot\nldconfig\nldconfig\n")
}

fn unusable_prefix(machine: &mut Machine) -> Result<()> {
    let text = r#"
        for setting in PREFIX=relative PREFIX= 'PREFIX=/a b' 'LIBDIR=/a:b' 'PREFIX=/a&b'; do
            if staged install "$setting" 2>said; then exit 1; fi
            grep -q 'PREFIX must be absolute' said
        done
        ls
    "#;
    expect(machine, text, "cargo\nsaid\n")
}

fn command(machine: &mut Machine) -> Result<()> {
    let text = r#"
        staged install
        mv "$root" moved
        LD_PRELOAD=librdmacm.so.1 moved/bin/rdmacm run --sockets -- cat /proc/self/maps | grep -oE 'moved/.*' | sort -u
    "#;
    let mapped = "moved/lib64/librdmacm-rs/librdmacm_audit.so\nmoved/lib64/librdmacm.so.1.5.65.0\nmoved/lib64/rsocket/librspreload.so\n";
    expect(machine, text, mapped)
}

fn needed_libraries(machine: &mut Machine) -> Result<()> {
    let text = r#"objdump -p "$P/lib/librdmacm.so" | awk '/NEEDED|SONAME/ && !/ld-linux/ { print $1, $2 }' | sort"#;
    let wanted =
        "NEEDED libc.so.6\nNEEDED libgcc_s.so.1\nNEEDED libibverbs.so.1\nSONAME librdmacm.so.1\n";
    expect(machine, text, wanted)
}

fn archive(machine: &mut Machine) -> Result<()> {
    let text = r#"
        nm -Dj --defined-only "$P/lib/librdmacm.so" | sed -n 's/@@.*//p' | grep -v ^RDMACM_ | sort >shared
        nm -gj --defined-only "$P/lib/librdmacm.a" | sort | diff shared -
        grep -x rdma_connect shared
    "#;
    expect(machine, text, "rdma_connect\n")
}
