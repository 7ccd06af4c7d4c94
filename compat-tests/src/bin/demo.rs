//! Shows two unmodified programs running on the library.

use anyhow::{Context, Result};
use compat_tests::Library::Preloaded;
use compat_tests::{Kind, Machine, adapter, build, programs};
use std::env;

fn main() -> Result<()> {
    compat_tests::serve_if_agent();
    build::library()?;
    if adapter::address().is_none()
        && let Some(address) = adapter::discover(Machine::start(Kind::Host)?.server())?
    {
        // SAFETY: the only other thread reads a pipe, and never the environment.
        unsafe { env::set_var(adapter::ADDRESS, address) };
    }
    match adapter::address() {
        Some(address) => println!("Using this machine's adapter, at {address}."),
        None => println!("This machine has no RDMA adapter, so a guest with Soft-RoCE is booting."),
    }

    let mut machine = Machine::start(Kind::Main)?;
    for name in ["rping::ipv4", "perftest::write_bw"] {
        let program =
            programs::PROGRAMS.iter().find(|program| program.name == name).context(name)?;
        programs::run(&mut machine, program, (Preloaded, Preloaded))
            .with_context(|| format!("{name} failed:\n{}", machine.log()))?;
        for process in machine.processes() {
            print!("\n$ {}\n{}", process.command.argv.join(" "), process.stdout);
            for library in process.loaded("librdmacm") {
                println!("==> its only librdmacm was {}", library.path);
            }
        }
        machine.sweep()?;
    }
    Ok(())
}
