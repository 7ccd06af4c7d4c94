//! `rdmacm run`.

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};

use crate::files;

/// Run one program on librdmacm-rs, leaving the system's library as it is
///
/// The library is added to LD_PRELOAD, so the program's children use it too. A setuid or
/// statically linked program ignores that.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rdmacm run --log warn -- rping -c -a 192.0.2.1
  rdmacm run --sockets -- iperf3 -s

The exit status is the program's; or 125 if a library is missing, 126 if the program cannot be
run, and 127 if it is not found.")]
pub struct Arguments {
    /// Move its busy TCP connections to RDMA too, with librspreload.so
    #[arg(long)]
    sockets: bool,
    /// Set RDMACM_LOG: warn explains failures, info adds connections, debug traces every call
    #[arg(long, value_name = "LEVEL", ignore_case = true, value_parser = ["off", "warn", "info", "debug"])]
    log: Option<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Returns only if the program did not start.
pub fn run(arguments: &Arguments) -> ExitCode {
    let list = match preload_list(arguments.sockets) {
        Ok(list) => list,
        Err(error) => {
            eprintln!("rdmacm: {error:#}");
            return ExitCode::from(125);
        }
    };
    let program = &arguments.command[0];
    let error = Command::new(program)
        .args(&arguments.command[1..])
        .env("LD_PRELOAD", list)
        .envs(arguments.log.iter().map(|level| ("RDMACM_LOG", level)))
        .exec();
    eprintln!("rdmacm: cannot run {program:?}: {error}");
    ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

/// What is already there stays first, as a sanitizer's runtime demands.
fn preload_list(sockets: bool) -> Result<OsString> {
    let mut list = env::var_os("LD_PRELOAD").unwrap_or_default();
    for file in [files::librdmacm()].into_iter().chain(sockets.then(files::librspreload)) {
        let file = file?;
        ensure!(
            !file.to_string_lossy().contains([' ', ':']),
            "LD_PRELOAD cannot hold {file:?}; move it to a path with no space or colon"
        );
        if !list.is_empty() {
            list.push(":");
        }
        list.push(file);
    }
    Ok(list)
}
