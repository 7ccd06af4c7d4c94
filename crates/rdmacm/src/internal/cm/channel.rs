//! Event channels, and finding the device node that they open.

use std::os::fd::RawFd;

use abi::Errno;
use abi::ucma::RDMA_USER_CM_MAX_ABI_VERSION;
use os::fd::{self, Fd, format_path};
use os::fork::PerProcess;
use os::sync::Mutex;
use os::{net, status};
use proto::netlink;
use verbs::DeviceList;
use zerocopy::IntoBytes;

use super::device;
use crate::internal::diagnose::{Explain, Failure, Problem, Result};

/// Where a channel was last opened.
static NODE: PerProcess<Mutex<Option<Node>>> = PerProcess::new();

/// Closing it destroys the kernel's side of its ids. Drop them first, or they would give their
/// last command to whatever has the descriptor's number next.
pub struct Channel(Fd);

impl Channel {
    pub fn open() -> Result<Self> {
        device::require_any()?;
        status::open();
        let known = *NODE.lock()?;
        // The module may have been reloaded since, with another device number.
        match known.map(|node| node.open()) {
            Some(Ok(fd)) => Ok(Self(fd)),
            _ => discover_and_open().map(Self).explain(|| Problem::OpenChannel),
        }
    }

    /// One on which a fetch gives EAGAIN in place of sleeping.
    pub fn open_nonblocking() -> Result<Self> {
        let channel = Self::open()?;
        fd::set_nonblocking(channel.fd())?;
        Ok(channel)
    }

    pub fn fd(&self) -> RawFd {
        self.0.raw()
    }

    /// Leaves the descriptor to the caller.
    pub fn into_raw(self) -> RawFd {
        self.0.into_raw()
    }

    /// False if the program has closed the descriptor, and its number is another kind of file's.
    pub(super) fn may_be(fd: RawFd) -> bool {
        let node = NODE.lock().ok().and_then(|node| *node);
        node.zip(fd::status(fd).ok()).is_some_and(|(node, status)| node.has(&status))
    }

    /// The kernel takes commands only from threads that share the very credentials under which
    /// the channel was opened. It checks that before it looks at a command.
    pub fn refuses_this_thread(&self) -> bool {
        fd::write(self.fd(), &[]) == Err(Errno::EACCES)
    }
}

fn discover_and_open() -> Result<Fd> {
    let node = Node::by_netlink().map_or_else(Node::by_sysfs, Ok)?;
    if node.abi != RDMA_USER_CM_MAX_ABI_VERSION {
        return Err(Failure::new(Errno::EPROTONOSUPPORT, Problem::AbiVersion(node.abi)));
    }
    let fd = node.open()?;
    *NODE.lock()? = Some(node);
    Ok(fd)
}

#[derive(Clone, Copy)]
struct Node {
    /// A C string.
    path: [u8; 96],
    /// Major and minor, which only netlink tells.
    number: Option<(u32, u32)>,
    abi: u32,
}

impl Node {
    fn new(name: &str, number: Option<(u32, u32)>, abi: u32) -> abi::Result<Self> {
        let mut path = [0; 96];
        format_path(&mut path, format_args!("/dev/infiniband/{name}"))?;
        Ok(Self { path, number, abi })
    }

    /// Asking also makes the kernel load `rdma_ucm`. It answers before `send` returns.
    fn by_netlink() -> Option<Self> {
        let socket =
            net::Socket::open(libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_RDMA).ok()?;
        socket.send(netlink::REQUEST.as_bytes()).ok()?;
        let mut reply = [0; 512];
        let length = socket.read(&mut reply).ok()?;
        let node = netlink::parse_reply(reply.get(..length)?)?;
        Self::new(node.name, Some((node.major, node.minor)), node.abi).ok()
    }

    /// A container may hide sysfs too; then the current ABI is the only sensible guess.
    fn by_sysfs() -> abi::Result<Self> {
        let root = DeviceList::sysfs_root().unwrap_or("/sys");
        let mut path = [0; 512];
        let abi = format_path(&mut path, format_args!("{root}/class/misc/rdma_cm/abi_version"))
            .and_then(fd::read_number)
            .ok()
            .flatten();
        Self::new("rdma_cm", None, abi.unwrap_or(RDMA_USER_CM_MAX_ABI_VERSION))
    }

    fn open(&self) -> abi::Result<Fd> {
        self.open_at(&self.path).or_else(|error| {
            // udev may have named it otherwise, but it always links the number.
            let (major, minor) = self.number.ok_or(error)?;
            let mut link = [0; 48];
            format_path(&mut link, format_args!("/dev/char/{major}:{minor}"))?;
            self.open_at(&link).map_err(|_| error)
        })
    }

    /// Commands are written to it, so it must not be some other file.
    fn open_at(&self, path: &[u8]) -> abi::Result<Fd> {
        let path = std::ffi::CStr::from_bytes_until_nul(path).map_err(|_| Errno::EINVAL)?;
        let file = Fd::open(path, libc::O_RDWR)?;
        if self.has(&fd::status(file.raw())?) { Ok(file) } else { Err(Errno::ENODEV) }
    }

    fn has(&self, status: &libc::stat) -> bool {
        let number = (libc::major(status.st_rdev), libc::minor(status.st_rdev));
        status.st_mode & libc::S_IFMT == libc::S_IFCHR && self.number.is_none_or(|it| it == number)
    }
}
