//! The RPM packages. The distribution's `librdmacm` and a program that needs it are stand-ins.

use super::{Body, Fixture, script};
use anyhow::{Result, ensure};
use compat_tests::Machine;

static PACKAGES: Fixture = Fixture::new("rpm", r#"scripts/build-rpm.sh "$OUT""#);

pub const CASES: &[(&str, Body)] = &[
    ("build_and_pass_rpmlint", rpmlint),
    ("provide_what_the_distros_does", provides),
    ("replace_the_distros_and_return", replace_and_return),
];

fn expect(machine: &mut Machine, text: &str, wanted: &str) -> Result<()> {
    let names = r#"own=$(echo "$OURS"/librdmacm-rs-[0-9]*."$(uname -m)".rpm) compat=$(echo "$OURS"/*-compat-*.rpm)"#;
    let output = script(machine, &[("OURS", PACKAGES.get()?)], &format!("{names}\n{text}"))?;
    ensure!(output == wanted, "the output should have been:\n{wanted}");
    Ok(())
}

fn rpmlint(machine: &mut Machine) -> Result<()> {
    let text = r#"
        rpmlint --strict --config "$SOURCE/rpm/rpmlint.toml" "$OURS"/*.rpm >&2
        rpm --query --package --queryformat '%{name} %{version}\n' "$own" "$compat"
    "#;
    let version = env!("CARGO_PKG_VERSION");
    expect(machine, text, &format!("librdmacm-rs {version}\nlibrdmacm-rs-compat {version}\n"))
}

fn provides(machine: &mut Machine) -> Result<()> {
    let text = r#"
        rpm --query --package --provides "$own" | grep -v '^librdmacm-rs' || true
        rpm --query --package --provides "$compat" | grep -v '^librdmacm-rs' | sed 's/(64bit)//; s/([a-z0-9]*-64)/(ISA)/' | sort | xargs
    "#;
    let nodes = (0..=5).map(|minor| format!(" librdmacm.so.1(RDMACM_1.{minor})"));
    let wanted = format!(
        "librdmacm = 65.0 librdmacm(ISA) = 65.0 librdmacm.so.1(){}\n",
        String::from_iter(nodes)
    );
    expect(machine, text, &wanted)
}

/// rpm itself checks each step, in an empty root whose `system` provides what ours require.
fn replace_and_return(machine: &mut Machine) -> Result<()> {
    let text = r#"
        stand_in() {
            { printf '%s\n' "Name: $1" 'Version: 48.0' 'Release: 1' 'Summary: -' 'License: -' && cat; } >"$1.spec"
            printf '%s\n' %description - %files >>"$1.spec"
            rpmbuild --quiet -bb --define "_topdir $PWD/top" --define "_rpmdir $PWD" --define '_rpmfilename %%{name}.rpm' "$1.spec" >&2
        }
        rpm --query --package --requires "$own" "$compat" | grep -E '^(ld-linux|rtld|lib(c|dl|pthread|gcc_s|ibverbs)\.so)' |
            sed 's/^/Provides: /' | stand_in system
        needed='librdmacm.so.1()(64bit), librdmacm.so.1(RDMACM_1.3)(64bit)'
        stand_in librdmacm <<<"Provides: $needed"
        stand_in perftest <<<"Requires: $needed, librdmacm >= 28"

        in_root() { unshare --map-root-user rpm --root "$PWD/root" --nosignature --noplugins "$@"; }
        installed() { in_root --verify --all --nofiles >&2 && in_root --query --all --queryformat '%{name}\n' | sort | xargs; }
        in_root --install system.rpm librdmacm.rpm perftest.rpm "$own" >&2
        installed
        LD_PRELOAD=librdmacm.so.1 root/usr/bin/rdmacm run --sockets -- cat /proc/self/maps | grep -o 'root/usr/.*' | sort -u | wc -l
        in_root --install "$compat" 2>&1 | grep -c conflicts || true
        in_root --erase --nodeps librdmacm >&2 && in_root --install "$compat" >&2
        installed
        test -e root/usr/lib64/librdmacm.so.1
        in_root --erase --nodeps librdmacm-rs-compat >&2 && in_root --install librdmacm.rpm >&2
        installed
    "#;
    let beside = "librdmacm librdmacm-rs perftest system\n";
    expect(
        machine,
        text,
        &format!("{beside}3\n1\nlibrdmacm-rs librdmacm-rs-compat perftest system\n{beside}"),
    )
}
