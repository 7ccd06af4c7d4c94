//! The defaults in `/etc/rdma/rsocket/`: one number in each file, read once.

use std::time::Duration;

use super::options::Sizes;
use crate::abi::{Errno, Result};
use crate::sys::log::warning;
use crate::sys::{fd, format_path, thread};

const POLLING_MICROS: u32 = 10;

pub struct Config {
    pub sizes: Sizes,
    /// How long a call that would sleep first polls.
    pub polling_time: Duration,
}

impl Config {
    pub fn read() -> Result<Self> {
        let mut sizes = Sizes::default();
        let setters = [
            ("mem_default", Sizes::set_receive_bytes as fn(&mut Sizes, u32)),
            ("wmem_default", Sizes::set_send_bytes),
            ("sqsize_default", Sizes::set_send_queue),
            ("rqsize_default", Sizes::set_receive_queue),
            ("inline_default", Sizes::set_inline),
            ("iomap_size", Sizes::set_iomap_slots),
        ];
        for (name, set) in setters {
            number(name)?.inspect(|&value| set(&mut sizes, value));
        }
        // With one CPU, polling only delays what it polls for.
        let usual = if thread::has_other_cpus() { POLLING_MICROS } else { 0 };
        let polling_time = Duration::from_micros(number("polling_time")?.unwrap_or(usual).into());
        Ok(Self { sizes, polling_time })
    }
}

fn number(name: &str) -> Result<Option<u32>> {
    let mut path = [0; 64];
    match fd::read_number(format_path(&mut path, format_args!("/etc/rdma/rsocket/{name}"))?) {
        Ok(Some(number)) => return Ok(Some(number)),
        Err(error) if error.is_shortage() => return Err(error),
        Err(Errno::ENOENT) => {}
        Err(error) => warning!("/etc/rdma/rsocket/{name} is ignored: {error}"),
        Ok(None) => warning!(
            "/etc/rdma/rsocket/{name} is ignored: it must hold one decimal number, without a unit"
        ),
    }
    Ok(None)
}
