//! Event channels, and finding the device node that they open.

use std::os::fd::RawFd;

use zerocopy::IntoBytes;

use super::{device, explain};
use crate::memory::{Handle, Owned};
use crate::verbs::DeviceList;
use abi::cma::rdma_event_channel;
use abi::ucma::RDMA_USER_CM_MAX_ABI_VERSION;
use abi::{Errno, Result};
use os::fd::{self, Fd};
use os::fork::PerProcess;
use os::format_path;
use os::log::warning;
use os::sync::Mutex;
use proto::netlink;

pub type Channel = Owned<rdma_event_channel>;

/// Where a channel was last opened.
static NODE: PerProcess<Mutex<Option<Node>>> = PerProcess::new();

pub fn open() -> Result<Channel> {
    device::require_any()?;
    let known = *NODE.lock()?;
    // The module may have been reloaded since, with another device number.
    let fd = match known.map(|node| node.open()) {
        Some(Ok(fd)) => fd,
        _ => discover_and_open().inspect_err(|&error| explain::no_channel(error))?,
    };
    Channel::around(fd)
}

impl Handle<rdma_event_channel> {
    pub fn fd(self) -> RawFd {
        self.view().fd().get()
    }

    /// The kernel takes commands only from threads that share the very credentials under which
    /// the channel was opened. It checks that before it looks at a command.
    pub fn refuses_this_thread(self) -> bool {
        fd::write(self.fd(), &[]) == Err(Errno::EACCES)
    }
}

fn discover_and_open() -> Result<Fd> {
    let node = Node::by_netlink().map_or_else(Node::by_sysfs, Ok)?;
    if node.abi != RDMA_USER_CM_MAX_ABI_VERSION {
        warning!("the kernel's rdma_ucm has ABI version {}, and only 4 is supported", node.abi);
        return Err(Errno::EPROTONOSUPPORT);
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
    fn new(name: &str, number: Option<(u32, u32)>, abi: u32) -> Result<Self> {
        let mut path = [0; 96];
        format_path(&mut path, format_args!("/dev/infiniband/{name}"))?;
        Ok(Self { path, number, abi })
    }

    /// Asking also makes the kernel load `rdma_ucm`. It answers before `send` returns.
    fn by_netlink() -> Option<Self> {
        let socket =
            os::net::Socket::open(libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_RDMA).ok()?;
        socket.send(netlink::REQUEST.as_bytes()).ok()?;
        let mut reply = [0; 512];
        let length = socket.read(&mut reply).ok()?;
        let node = netlink::parse_reply(reply.get(..length)?)?;
        Self::new(node.name, Some((node.major, node.minor)), node.abi).ok()
    }

    /// A container may hide sysfs too; then the current ABI is the only sensible guess.
    fn by_sysfs() -> Result<Self> {
        let root = DeviceList::sysfs_root().unwrap_or("/sys");
        let mut path = [0; 512];
        let abi = format_path(&mut path, format_args!("{root}/class/misc/rdma_cm/abi_version"))
            .and_then(fd::read_number)
            .ok()
            .flatten();
        Self::new("rdma_cm", None, abi.unwrap_or(RDMA_USER_CM_MAX_ABI_VERSION))
    }

    fn open(&self) -> Result<Fd> {
        self.open_at(&self.path).or_else(|error| {
            // udev may have named it otherwise, but it always links the number.
            let (major, minor) = self.number.ok_or(error)?;
            let mut link = [0; 48];
            format_path(&mut link, format_args!("/dev/char/{major}:{minor}"))?;
            self.open_at(&link).map_err(|_| error)
        })
    }

    /// Commands are written to it, so it must not be some other file.
    fn open_at(&self, path: &[u8]) -> Result<Fd> {
        let path = std::ffi::CStr::from_bytes_until_nul(path).map_err(|_| Errno::EINVAL)?;
        let file = Fd::open(path, libc::O_RDWR)?;
        let status = fd::status(file.raw())?;
        let number = (libc::major(status.st_rdev), libc::minor(status.st_rdev));
        let is_device = status.st_mode & libc::S_IFMT == libc::S_IFCHR;
        if is_device && self.number.is_none_or(|ours| ours == number) {
            Ok(file)
        } else {
            Err(Errno::ENODEV)
        }
    }
}
