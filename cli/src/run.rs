//! `rdmacm run`.

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};

use crate::files;

/// Run one program on librdmacm-rs, leaving the system's library as it is
///
/// The program and its children get it in place of any librdmacm that they load, over the libibverbs
/// that they would have had. That is done by LD_AUDIT, which a setuid or statically linked program ignores.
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
    let variables = match loader_variables(arguments.sockets) {
        Ok(variables) => variables,
        Err(error) => {
            eprintln!("rdmacm: {error:#}");
            return ExitCode::from(125);
        }
    };
    let program = &arguments.command[0];
    let error = Command::new(program)
        .args(&arguments.command[1..])
        .envs(variables)
        .envs(arguments.log.iter().map(|level| ("RDMACM_LOG", level)))
        .exec();
    eprintln!("rdmacm: cannot run {program:?}: {error}");
    ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

fn loader_variables(sockets: bool) -> Result<Vec<(&'static str, OsString)>> {
    let mut variables = vec![with_file("LD_AUDIT", &files::audit_module()?)?];
    if sockets {
        variables.push(with_file("LD_PRELOAD", &files::librspreload()?)?);
    }
    Ok(variables)
}

/// What is already there stays first, as a sanitizer's runtime demands.
fn with_file(variable: &'static str, file: &Path) -> Result<(&'static str, OsString)> {
    ensure!(
        !file.to_string_lossy().contains([' ', ':']),
        "{variable} cannot hold {file:?}; move it to a path with no space or colon"
    );
    let mut list = env::var_os(variable).unwrap_or_default();
    // The loader has room for few audit modules, and the command may be nested.
    if !env::split_paths(&list).any(|entry| entry == file) {
        list.push(if list.is_empty() { "" } else { ":" });
        list.push(file);
    }
    Ok((variable, list))
}
