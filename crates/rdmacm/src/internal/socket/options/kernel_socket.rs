//! The kernel's socket behind one of ours. A stream's is never connected, and is opened only for
//! the first option that needs it.

use std::ffi::c_int;
use std::os::fd::RawFd;

use abi::address::AF_IB;
use abi::{Errno, Result};
use os::fd::Fd;
use os::poll::EventFd;
use os::{heap, net};

/// Longer values are not inherited whole.
const SAVED_BYTES: usize = 16;

enum Descriptor {
    Unopened,
    /// It only holds the number that a C program knows the socket by.
    Placeholder(Fd),
    Socket(net::Socket),
    Closed,
}

/// A call to `setsockopt`.
#[derive(Clone, Copy)]
struct Setting {
    level: c_int,
    name: c_int,
    value: [u8; SAVED_BYTES],
    length: usize,
}

/// The calls that an accepted socket repeats when it opens its own kernel socket.
#[derive(Default)]
pub struct Settings(Vec<Setting>);

pub struct KernelSocket {
    family: c_int,
    descriptor: Descriptor,
    settings: Settings,
}

impl KernelSocket {
    pub fn unopened(family: c_int) -> Self {
        let family = if family == AF_IB { libc::AF_INET } else { family };
        Self { family, descriptor: Descriptor::Unopened, settings: Settings::default() }
    }

    pub fn udp(family: c_int) -> Result<Self> {
        let descriptor = Descriptor::Socket(net::Socket::open(family, libc::SOCK_DGRAM, 0)?);
        Ok(Self { descriptor, ..Self::unopened(family) })
    }

    pub fn opened(&self) -> Result<&net::Socket> {
        match &self.descriptor {
            Descriptor::Socket(socket) => Ok(socket),
            _ => Err(Errno::EBADF),
        }
    }

    /// Gives the socket a number for a C program, if `publish` succeeds. The descriptor is marked,
    /// so that a forked child can tell it from the kernel's own.
    pub fn expose(&mut self, publish: impl FnOnce(RawFd) -> Result<()>) -> Result<RawFd> {
        let expose = |fd: &Fd| fd.mark().and_then(|()| publish(fd.raw())).map(|()| fd.raw());
        match &self.descriptor {
            Descriptor::Unopened => {
                let placeholder = EventFd::new()?.0;
                let number = expose(&placeholder)?;
                self.descriptor = Descriptor::Placeholder(placeholder);
                Ok(number)
            }
            Descriptor::Socket(socket) => expose(socket),
            Descriptor::Placeholder(_) | Descriptor::Closed => Err(Errno::EBADF),
        }
    }

    pub fn close(&mut self) {
        self.descriptor = Descriptor::Closed;
    }

    /// As [`Self::close`], but leaves the number open.
    pub fn forget(&mut self) {
        std::mem::forget(std::mem::replace(&mut self.descriptor, Descriptor::Closed));
    }

    pub fn settings(&self) -> Result<Settings> {
        heap::collect(self.settings.0.iter().copied()).map(Settings)
    }

    pub fn inherit(&mut self, settings: Settings) {
        self.settings = settings;
    }

    /// Returns the socket, from which the stored value can be read back.
    pub fn set_option(&mut self, level: c_int, name: c_int, value: &[u8]) -> Result<&net::Socket> {
        self.open()?;
        self.settings.0.try_reserve(1)?;
        self.opened()?.set_option(level, name, value)?;

        let length = value.len().min(SAVED_BYTES);
        let mut setting = Setting { level, name, value: [0; SAVED_BYTES], length };
        for (to, from) in setting.value.iter_mut().zip(value) {
            *to = *from;
        }
        self.settings.0.retain(|earlier| (earlier.level, earlier.name) != (level, name));
        self.settings.0.push(setting);
        self.opened()
    }

    pub fn option(&mut self, level: c_int, name: c_int, value: &mut [u8]) -> Result<usize> {
        self.open()?;
        self.opened()?.option(level, name, value)
    }

    fn open(&mut self) -> Result<()> {
        if matches!(self.descriptor, Descriptor::Socket(_) | Descriptor::Closed) {
            return Ok(());
        }
        let socket = net::Socket::open(self.family, libc::SOCK_STREAM, 0)?;
        for Setting { level, name, value, length } in &self.settings.0 {
            let _ = socket.set_option(*level, *name, value.get(..*length).unwrap_or(value));
        }
        let Descriptor::Placeholder(number) = &self.descriptor else {
            self.descriptor = Descriptor::Socket(socket);
            return Ok(());
        };
        socket.mark()?;
        number.replace_with(socket.into())?;
        if let Descriptor::Placeholder(fd) =
            std::mem::replace(&mut self.descriptor, Descriptor::Closed)
        {
            self.descriptor = Descriptor::Socket(fd.into());
        }
        Ok(())
    }
}
