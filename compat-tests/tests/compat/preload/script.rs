//! The scripts in `guest/preload`.

use anyhow::Result;
use compat_tests::programs::{daemons, server_files};
use compat_tests::{Command, build, paths};
use std::time::Duration;

pub const LIMIT: Duration = Duration::from_secs(120);
/// At the largest MTU this is 800 KiB. A handshake or a refusal takes far fewer.
pub const PAYLOAD_PACKETS: u64 = 200;

/// One part of a script, with the variables that name the program's files.
pub fn command(script: &str, part: &str, program: &str) -> Result<Command> {
    let script = paths::source(&format!("guest/preload/{script}.sh"));
    let command =
        Command::new([&script.to_string_lossy(), part, program]).env("RDMACM_LOG", "info");
    Ok(match program {
        "nginx" | "redis" | "sshd" => command.env("DAEMONS", daemons()?.display()),
        "haproxy" => command
            .env("DAEMONS", daemons()?.display())
            .env("FILES", server_files(program)?.display()),
        "grpc" | "gunicorn" | "mariadb" | "postgresql" => {
            command.env("FILES", server_files(program)?.display())
        }
        "echo" => command
            .env("ENDS", build::compiled("preload/ends").display())
            .env("COMPAT_SOCKETS", "kernel"),
        "smol" => command.env("SMOL", build::smol_server()?.display()),
        _ => command,
    })
}
