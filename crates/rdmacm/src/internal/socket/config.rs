//! The defaults in `/etc/rdma/rsocket/`: one number in each file, read once.

use std::time::Duration;

use abi::{Errno, Result};
use os::log::{Text, warning};
use os::{fd, host};
use proto::settings::*;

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
            (RECEIVE_BYTES, Sizes::set_receive_bytes as fn(&mut Sizes, u32)),
            (SEND_BYTES, Sizes::set_send_bytes),
            (SEND_QUEUE, Sizes::set_send_queue),
            (RECEIVE_QUEUE, Sizes::set_receive_queue),
            (INLINE_BYTES, Sizes::set_inline),
            (IOMAP_SLOTS, Sizes::set_iomap_slots),
        ];
        for (file, set) in setters {
            if let Some(value) = number(file)? {
                set(&mut sizes, value);
            }
        }
        let has_other_cpus = host::has_other_cpus();
        let usual = if has_other_cpus { POLLING_MICROS } else { 0 };
        let polling_time = Duration::from_micros(number(POLLING_TIME)?.unwrap_or(usual).into());
        Ok(Self { sizes, polling_time, has_other_cpus })
    }
}

fn number(file: &SocketFile) -> Result<Option<u32>> {
    let (mut path, mut text) = ([0; 64], [0; SOCKET_FILE_LIMIT]);
    let path = fd::format_path(&mut path, format_args!("{SOCKET_DIRECTORY}/{}", file.name))?;
    let shown = Text(path.to_bytes());
    match fd::read_file(path, &mut text).map(size) {
        Ok(Ok(number)) => return Ok(number),
        Ok(Err(fault)) => warning!("{shown} is ignored: {fault}"),
        Err(error) if error.is_shortage() => return Err(error),
        Err(Errno::ENOENT) => {}
        Err(error) => warning!("{shown} is ignored: {error}"),
    }
    Ok(None)
}
