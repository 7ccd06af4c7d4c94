//! The defaults in `/etc/rdma/rsocket/`: one number in each file, read once.

use std::time::Duration;

use abi::{Errno, Result};
use os::log::{Text, warning};
use os::{fd, host};

use super::options::Sizes;

const POLLING_MICROS: u32 = 10;

pub struct Config {
    pub sizes: Sizes,
    /// How long a call that would sleep first polls.
    pub polling_time: Duration,
    /// Without them, spinning only delays what it waits for.
    pub has_other_cpus: bool,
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
            if let Some(value) = number(name)? {
                set(&mut sizes, value);
            }
        }
        let has_other_cpus = host::has_other_cpus();
        let usual = if has_other_cpus { POLLING_MICROS } else { 0 };
        let polling_time = Duration::from_micros(number("polling_time")?.unwrap_or(usual).into());
        Ok(Self { sizes, polling_time, has_other_cpus })
    }
}

fn number(name: &str) -> Result<Option<u32>> {
    let (mut path, mut text) = ([0; 64], [0; 256]);
    let path = fd::format_path(&mut path, format_args!("/etc/rdma/rsocket/{name}"))?;
    let shown = Text(path.to_bytes());
    match fd::read_file(path, &mut text)
        .map(|text| (fd::first_number(text), Text(text.trim_ascii())))
    {
        Ok((Some(number), _)) => return Ok(Some(number)),
        Ok((None, text)) => {
            warning!("{shown} is ignored: \"{text}\" is not a decimal number without a unit")
        }
        Err(error) if error.is_shortage() => return Err(error),
        Err(Errno::ENOENT) => {}
        Err(error) => warning!("{shown} is ignored: {error}"),
    }
    Ok(None)
}
