//! Which librdmacm a process runs on.

use crate::arch::ARCH;
use crate::conda::{APART, upstream65};
use crate::{Command, Skip, build};
use anyhow::{Context, Result, bail};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::{env, fs};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Library {
    /// Ours, by `LD_PRELOAD`.
    Preloaded,
    /// Ours, in place of the installed file.
    Replaced,
    /// Ours, preloaded, over rdma-core 65's libibverbs.
    OverVerbs65,
    /// The installed one: rdma-core 44 on Debian 12.
    Distro,
    /// rdma-core 65's, over whichever libibverbs the program finds.
    Upstream65,
    /// Ours, once a case has installed the package `librdmacm-rs1` in a guest.
    Packaged,
    /// Ours, built with AddressSanitizer on first use, and preloaded.
    Sanitized,
    /// None: the program is built on the crate `rdmacm`, and must load no librdmacm.
    Crate,
}

impl Library {
    pub const ALL: [Self; 5] =
        [Self::Preloaded, Self::Replaced, Self::OverVerbs65, Self::Distro, Self::Upstream65];

    pub fn name(self) -> &'static str {
        match self {
            Self::Preloaded => "preloaded",
            Self::Replaced => "replaced",
            Self::OverVerbs65 => "over_verbs65",
            Self::Distro => "distro",
            Self::Upstream65 => "upstream65",
            Self::Packaged => "packaged",
            Self::Sanitized => "sanitized",
            Self::Crate => "crate",
        }
    }

    pub fn file(self) -> Result<PathBuf> {
        match self {
            Self::Preloaded | Self::Replaced | Self::OverVerbs65 => build::our_library(),
            Self::Distro => installed(),
            Self::Upstream65 => upstream65(APART),
            Self::Packaged => Ok(system_file("librdmacm.so.1.5.65.0")),
            Self::Sanitized => sanitized(),
            Self::Crate => bail!("the crate is no file"),
        }
    }

    /// Makes the command run on this library, and [`crate::Process::check`] prove that it did.
    ///
    /// A preloaded file satisfies every later request for its soname, whatever RPATH says.
    pub fn serve(self, mut command: Command) -> Result<Command> {
        if self == Self::Crate {
            return Ok(with_witness(Command { has_librdmacm_built_in: true, ..command }));
        }
        let file = self.file()?;
        match self {
            Self::Distro | Self::Packaged | Self::Crate => {}
            Self::Preloaded | Self::Upstream65 => command = command.preload(&file),
            Self::Sanitized => command = with_sanitizer(command).preload(&file),
            Self::Replaced => command.cover = Some((file.clone(), installed()?)),
            Self::OverVerbs65 => {
                let libibverbs = upstream65("lib/libibverbs.so.1")?;
                command = command.preload(&file).preload(&libibverbs);
                command.libibverbs = Some(libibverbs);
            }
        }
        command.librdmacm = Some(file);
        Ok(with_witness(command))
    }

    /// The `librspreload.so` that goes with this library.
    pub fn rspreload(self) -> Result<PathBuf> {
        let file = match self {
            Self::Distro | Self::Packaged => system_file("rsocket/librspreload.so"),
            Self::Upstream65 => upstream65("lib/rsocket/librspreload.so")?,
            _ => self.file()?.with_file_name("librspreload.so"),
        };
        if file.exists() {
            Ok(file)
        } else {
            Err(Skip::unless_ci(format!("no {}", file.display())))
        }
    }

    /// Like [`Self::serve`], for a TCP program under [`Self::rspreload`].
    pub fn serve_sockets(self, command: Command) -> Result<Command> {
        let command = match self {
            Self::Crate => return self.serve(command),
            // Ours has the library built in.
            Self::Preloaded => with_witness(command),
            _ => self.serve(command)?,
        };
        let file = self.rspreload()?;
        Ok(Command { librspreload: Some(file.clone()), ..command.preload(&file) })
    }
}

fn with_witness(mut command: Command) -> Command {
    // With an audit module, glibc sizes static TLS before it has seen jemalloc's.
    let tunables = command.env.entry("GLIBC_TUNABLES".into()).or_default();
    tunables.insert_str(0, "glibc.rtld.optional_static_tls=16384:");
    command.env("LD_AUDIT", build::compiled("witness.so").display())
}

fn sanitized() -> Result<PathBuf> {
    static FILE: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    let build = || build::sanitized_library().map_err(|error| format!("{error:#}"));
    FILE.get_or_init(build).clone().map_err(anyhow::Error::msg)
}

/// The runtime is gcc's, and must be loaded first.
fn with_sanitizer(mut command: Command) -> Command {
    command.env.entry("LD_PRELOAD".into()).or_default().insert_str(0, "libasan.so.8 ");
    // The programs leave their own blocks to their exit, and `faults::sockets` counts the
    // library's. Naming functions takes seconds in an emulator.
    let options = "detect_leaks=0:symbolize=0:allocator_may_return_null=1";
    let more = env::var("ASAN_OPTIONS").unwrap_or_default();
    command.env("ASAN_OPTIONS", format!("{options}:{more}"))
}

fn system_file(name: &str) -> PathBuf {
    format!("/usr/lib/{}-linux-gnu/{name}", ARCH.name).into()
}

fn installed() -> Result<PathBuf> {
    let file = system_file("librdmacm.so.1");
    if ARCH.is_foreign() {
        return Ok(file);
    }
    fs::canonicalize(&file).with_context(|| format!("no {}: install librdmacm1", file.display()))
}
