//! The packages: they build and pass lintian, and apt swaps them for the distribution's and back.

use super::{Fixture, script};
use crate::runner::Case;
use anyhow::{Context, Result, anyhow, ensure};
use compat_tests::{Kind, Library, Machine, Skip, programs};
use std::env;
use std::path::PathBuf;

static OURS: Fixture = Fixture::new("deb", r#"scripts/build-deb.sh "$OUT""#);
static DISTRO: Fixture =
    Fixture::new("distro", r#"compat-tests/tests/compat/packaging/collect-distro.sh "$OUT""#);

/// Defines `apt`, which has no package list and no hook, and `installed`.
const APT: &str = r#"
    export APT_CONFIG=$PWD/apt.conf
    printf '%s "/dev/null";\n' Dir::Etc::{Main,Parts,SourceList,SourceParts} >"$APT_CONFIG"
    apt() {
        apt-get -qy -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o Dpkg::Use-Pty=0 "$@" >&2
    }
    installed() {
        dpkg-query -Wf '${db:Status-Status} ${Package}\n' 'librdmacm*' libfabric1 libfabric-bin perftest rdmacm-utils |
            sed -n 's/^installed //p' | xargs
    }
"#;

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(Kind::Host, "packaging::debian::builds_and_passes_lintian", lintian),
        Case::new(Kind::Main, "packaging::debian::replaces_the_distros_and_returns", in_a_guest)
            .groundwork(|| drop((packages(), DISTRO.get()))),
    ]
}

fn packages() -> Result<PathBuf> {
    env::var_os("COMPAT_PACKAGES").map_or_else(|| Ok(OURS.get()?.into()), |path| Ok(path.into()))
}

/// The build itself runs `dpkg-gensymbols -c4`.
fn lintian(machine: &mut Machine) -> Result<()> {
    let text = r#"
        lintian --fail-on error,warning "$OURS"/*.changes >&2
        for package in "$OURS"/*.deb; do dpkg-deb --field "$package" Package; done | sort | xargs
    "#;
    let names = script(machine, &[("OURS", &packages()?)], text)?;
    ensure!(names == "librdmacm-rs librdmacm-rs-dev librdmacm-rs1\n", "other packages were built");
    Ok(())
}

/// A guest that was left half way is replaced, since later cases need the distribution's library.
fn in_a_guest(machine: &mut Machine) -> Result<()> {
    if !machine.kind.is_disposable() {
        return Err(Skip::because("needs a disposable machine"));
    }
    let Err(error) = replace_and_return(machine) else { return Ok(()) };
    let log = machine.log() + &machine.kernel_messages();
    *machine = Machine::start(machine.kind)?;
    Err(anyhow!("{error:#}\n\n{log}"))
}

fn replace_and_return(machine: &mut Machine) -> Result<()> {
    let (ours, distro) = (packages()?, DISTRO.get()?);
    let step = |machine: &mut Machine, text: &str, wanted: &str| {
        let text = format!("{APT}{text}\ninstalled");
        let found = script(machine, &[("OURS", &ours), ("DISTRO", distro)], &text)?;
        let wanted = format!("libfabric-bin libfabric1 {wanted} perftest rdmacm-utils\n");
        ensure!(found == wanted, "these should be installed: {wanted}");
        Ok(())
    };

    let beside = r#"
        mount -t tmpfs dpkg /var/lib/dpkg
        tar -xf "$DISTRO/dpkg.tar" -C /var/lib/dpkg
        dpkg -i "$DISTRO"/librdmacm-dev_*.deb "$OURS"/librdmacm-rs_*.deb >&2
        LD_PRELOAD=librdmacm.so.1 rdmacm run --sockets -- cat /proc/self/maps | grep -oE 'librdmacm-rs/lib.*' | sort -u >mapped
        printf 'librdmacm-rs/%s\n' librdmacm.so librdmacm_audit.so librspreload.so | diff - mapped >&2
    "#;
    step(machine, beside, "librdmacm-dev librdmacm-rs librdmacm1")?;

    // The README's command leaves the user with `rdmacm`.
    let replace = r#"
        dpkg --purge librdmacm-rs >&2
        apt install $(grep -o 'sudo apt install \./[^`]*' "$SOURCE/README.md" | cut -d' ' -f4- | sed "s|\./target/deb|$OURS|g")
        rdmacm --version >&2
        apt install "$OURS"/librdmacm-rs-dev_*.deb
    "#;
    step(machine, replace, "librdmacm-rs librdmacm-rs-dev librdmacm-rs1")?;
    run_dependents(machine, Library::Packaged)?;

    let back = r#"apt install "$DISTRO"/*.deb librdmacm-rs-"#;
    step(machine, back, "librdmacm-dev librdmacm1")?;
    run_dependents(machine, Library::Distro)
}

fn run_dependents(machine: &mut Machine, library: Library) -> Result<()> {
    for name in ["rdma_server", "perftest::send_lat", "libfabric"] {
        let program = programs::PROGRAMS.iter().find(|program| program.name == name);
        programs::run(machine, program.context(name)?, (library, library))?;
    }
    Ok(())
}
