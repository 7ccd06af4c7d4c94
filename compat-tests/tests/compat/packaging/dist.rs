//! The tarball of `make dist`, on this system and on one with glibc 2.28 and rdma-core 28.

use super::{Body, Fixture, script};
use crate::command::{ALL_PASS, check_output};
use crate::runner::Case;
use anyhow::{Result, ensure};
use compat_tests::{Kind, Machine, Skip, from_conda};
use std::{env, fs};

/// The tarball is unpacked as `moved`, and `sysroot` leads to the old glibc.
static DIST: Fixture = Fixture::new(
    "dist",
    r#"
    arch=$(uname -m)
    scripts/build-dist.sh "$arch" "$OUT"
    tar -xf "$OUT"/librdmacm-rs-*-"$arch".tar.gz -C "$OUT"
    mv "$OUT"/librdmacm-rs-*-"$arch" "$OUT/moved"
    ln -s "$(scripts/conda-package.sh sysroot_linux-64=2.28)"/*/sysroot "$OUT/sysroot"
    old_cc=${CARGO_TARGET_DIR:-target}/$arch-unknown-linux-gnu/linker/gcc
    "$old_cc" -o "$OUT/spawn" compat-tests/tests/compat/packaging/spawn.c
    "$old_cc" -D_GNU_SOURCE -shared -fPIC -o "$OUT/event_thread.so" compat-tests/c/event_thread.c -ldl
    "#,
);

pub fn cases() -> Vec<Case> {
    let table: [(Kind, &str, Body); 5] = [
        (Kind::Host, "is_relocatable", is_relocatable),
        (Kind::Host, "the_gate_notices_a_newer_glibc", gate_notices),
        (Kind::Main, "old_system::runs_rping", rping),
        (Kind::Main, "old_system::passes_the_selftest", selftest),
        (Kind::Main, "old_system::the_preload_keeps_posix_spawn", spawn),
    ];
    let case = |(kind, name, body)| Case::new(kind, &format!("packaging::dist::{name}"), body);
    table.map(|row| case(row).groundwork(|| drop(DIST.get()))).into()
}

fn is_relocatable(machine: &mut Machine) -> Result<()> {
    let text = r#"
        cp -a "$DIST/moved" here
        find here -xtype l -o -type l -lname '/*'
        grep -rlF "$SOURCE/" here/lib || true
        export PKG_CONFIG_PATH=$PWD/here/lib/pkgconfig
        cc -o client here/share/doc/librdmacm-rs/examples/client.c $(pkg-config --cflags --libs librdmacm) -Wl,--trace |
            grep -c "here/.*librdmacm.so"
        man -M here/share/man rdmacm | grep -c '^NAME'
        here/bin/rdmacm run -- env LD_TRACE_LOADED_OBJECTS=1 ./client | grep -c here/lib/librdmacm-rs/librdmacm.so
    "#;
    let output = script(machine, &[("DIST", DIST.get()?)], text)?;
    ensure!(output == "1\n1\n1\n", "it does not work where it is unpacked");
    Ok(())
}

fn gate_notices(machine: &mut Machine) -> Result<()> {
    let text =
        r#"! "$SOURCE/scripts/check-imports.sh" "$CARGO_TARGET_DIR/release/librdmacm.so" 2>&1"#;
    check_output(&script(machine, &[], text)?, &["needs pthread_create@GLIBC_2.34"])
}

/// In the script, `old COMMAND...` runs a program on the old system.
fn on_old_system(machine: &mut Machine, text: &str, says: &[&str]) -> Result<()> {
    if !machine.kind.is_disposable() || env::consts::ARCH != "x86_64" {
        return Err(Skip::because("needs an x86-64 guest"));
    }
    let stack = from_conda("rdma-core-28", "rdma-core=28.9 libnl", "done", |it| {
        fs::write(it.join("done"), "")
    })?;
    let old = r#"old() { unshare --mount "$SOURCE/compat-tests/guest/old-system.sh" "$DIST" "$STACK" "$@" 2>&1; }"#;
    check_output(
        &script(machine, &[("DIST", DIST.get()?), ("STACK", &stack)], &format!("{old}\n{text}"))?,
        says,
    )
}

fn rping(machine: &mut Machine) -> Result<()> {
    let text = r#"
        export LD_PRELOAD=$DIST/event_thread.so
        old rdmacm run -- rping -s -a 192.0.2.1 -C 3 -V >/dev/null &
        until rdma resource show cm_id | grep LISTEN >/dev/null; do kill -0 $!; done
        grep -oE '(libc-|libibverbs\.|librdmacm\.).*' "/proc/$(pgrep -x rping)/maps" | sort -u
        old rdmacm run --log info -- rping -c -a 192.0.2.1 -C 3 -V -v
        wait $!
    "#;
    let files = "libc-2.28.so\nlibibverbs.so.1.8.28.9\nlibrdmacm.so.1.5.65.0\n";
    on_old_system(machine, text, &[files, "(librdmacm-rs", "rdma-ping-2"])
}

/// That has the preload too.
fn selftest(machine: &mut Machine) -> Result<()> {
    let text = "old rdmacm selftest --timeout 40 192.0.2.1";
    on_old_system(machine, text, &["glibc 2.28, rdma-core 28.9", ALL_PASS])
}

fn spawn(machine: &mut Machine) -> Result<()> {
    let text = r#"old "$DIST/spawn"; old rdmacm run --sockets -- "$DIST/spawn""#;
    on_old_system(machine, text, &["Exec format error\nExec format error\n"])
}
