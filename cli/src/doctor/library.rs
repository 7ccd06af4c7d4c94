//! Our library, through its C ABI. Its log supplies the cause and the remedy of each failure.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::PathBuf;
use std::time::Duration;
use std::{env, io, ptr};

use anyhow::{Context, Result, anyhow, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{SockaddrLike, SockaddrStorage};
use zerocopy::FromZeros;

use crate::files;
use abi::cma::*;
use abi::verbs::{IBV_QPT_RC, ibv_context, ibv_pd, ibv_qp_init_attr};

/// Added where the kernel has a time-out of its own, which has the better explanation.
const GRACE: Duration = Duration::from_secs(20);

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        struct Functions {
            $($name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
        }

        impl Functions {
            fn find(library: &'static libloading::Library) -> Result<Self> {
                // SAFETY: the types are those of <rdma/rdma_cma.h>, and the library stays.
                Ok(Self { $($name: *unsafe { library.get(stringify!($name).as_bytes()) }?,)* })
            }
        }
    };
}

functions! {
    rdma_get_devices(*mut c_int) -> *mut *mut ibv_context;
    rdma_getaddrinfo(*const c_char, *const c_char, *const rdma_addrinfo, *mut *mut rdma_addrinfo) -> c_int;
    rdma_create_event_channel() -> *mut rdma_event_channel;
    rdma_destroy_event_channel(*mut rdma_event_channel);
    rdma_get_cm_event(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
    rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
    rdma_create_id(*mut rdma_event_channel, *mut *mut rdma_cm_id, *mut c_void, rdma_port_space) -> c_int;
    rdma_destroy_ep(*mut rdma_cm_id);
    rdma_bind_addr(*mut rdma_cm_id, *const libc::sockaddr) -> c_int;
    rdma_resolve_addr(*mut rdma_cm_id, *const libc::sockaddr, *const libc::sockaddr, c_int) -> c_int;
    rdma_resolve_route(*mut rdma_cm_id, c_int) -> c_int;
    rdma_create_qp(*mut rdma_cm_id, *mut ibv_pd, *mut ibv_qp_init_attr) -> c_int;
    rdma_connect(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
}

pub struct Library {
    pub file: PathBuf,
    call: Functions,
    log: File,
}

/// A line of the log, without its time and its id.
pub struct Line {
    pub is_warning: bool,
    pub text: String,
}

impl Library {
    pub fn load() -> Result<Self> {
        let file = files::librdmacm()?;
        let log = File::from(memfd_create("log", MFdFlags::MFD_CLOEXEC)?);
        // SAFETY: there is no other thread, and loading the library has no effects.
        let library = unsafe {
            env::set_var("RDMACM_LOG", "debug");
            env::set_var("RDMACM_LOG_FILE", format!("/proc/self/fd/{}", log.as_raw_fd()));
            libloading::Library::new(&file)
        };
        let library = library.map_err(|error| anyhow!("{error}; install libibverbs"))?;
        Ok(Self { file, call: Functions::find(Box::leak(library.into()))?, log })
    }

    /// What was logged since the last call.
    fn said(&self) -> Vec<Line> {
        let parse = |line: &str| {
            let (head, text) = line.split_once(": ")?;
            let after_id = text.split_once(": ").filter(|_| text.starts_with("id "));
            let text = after_id.map_or(text, |(_, rest)| rest).into();
            Some(Line { is_warning: head.ends_with("warn"), text })
        };
        io::read_to_string(&self.log).unwrap_or_default().lines().filter_map(parse).collect()
    }

    fn warnings(&self) -> Vec<String> {
        self.said().into_iter().filter(|line| line.is_warning).map(|line| line.text).collect()
    }

    /// Fails with the last warning, or else with `error`.
    fn explain(&self, succeeded: bool, error: io::Error) -> Result<()> {
        ensure!(
            succeeded,
            self.warnings().pop().unwrap_or(format!("{error}; see the kernel's log"))
        );
        Ok(())
    }

    fn check(&self, status: c_int) -> Result<()> {
        self.explain(status == 0, io::Error::last_os_error())
    }

    /// The names of the devices that opened, and the complaints about the others.
    pub fn devices(&self) -> (Vec<String>, Vec<String>) {
        let mut count = 0;
        self.said();
        // SAFETY: the list has `count` open contexts.
        let names = unsafe {
            let list = (self.call.rdma_get_devices)(&mut count);
            (0..count as usize).map(|at| device_name(*list.add(at))).collect()
        };
        (names, self.warnings())
    }

    /// What the library says of ibacm when it looks `address` up, if it asks ibacm at all.
    pub fn ask_ibacm(&self, address: IpAddr) -> Option<Line> {
        let (node, mut found) = (CString::new(address.to_string()).ok()?, ptr::null_mut());
        self.said();
        // SAFETY: the name is a C string, and `found` is writable.
        unsafe {
            (self.call.rdma_getaddrinfo)(node.as_ptr(), ptr::null(), ptr::null(), &mut found)
        };
        self.said().into_iter().find(|line| line.text.contains("ibacm"))
    }

    pub fn new_id(&self) -> Result<Id<'_>> {
        self.said();
        // SAFETY: the channel is checked before it is used.
        unsafe {
            let channel = (self.call.rdma_create_event_channel)();
            self.check(-c_int::from(channel.is_null()))?;
            let mut id = Id { library: self, channel, raw: ptr::null_mut() };
            self.check((self.call.rdma_create_id)(
                channel,
                &mut id.raw,
                ptr::null_mut(),
                RDMA_PS_TCP,
            ))?;
            Ok(id)
        }
    }
}

/// # Safety
/// The context is open.
unsafe fn device_name(context: *mut ibv_context) -> String {
    // SAFETY: by the caller, and a device's name is a C string.
    unsafe { CStr::from_ptr((*(*context).device).name.as_ptr()) }.to_string_lossy().into()
}

/// An id on a channel of its own.
pub struct Id<'a> {
    library: &'a Library,
    channel: *mut rdma_event_channel,
    raw: *mut rdma_cm_id,
}

// SAFETY, for each call below: the id and its channel are alive, and the other arguments outlive it.
impl Id<'_> {
    /// Its device and port, as "rxe0/1".
    pub fn port(&self) -> Result<String> {
        let id = unsafe { &*self.raw };
        ensure!(!id.verbs.is_null(), "the kernel chose no device");
        Ok(format!("{}/{}", unsafe { device_name(id.verbs) }, id.port_num))
    }

    pub fn bind(&self, address: SocketAddr) -> Result<()> {
        let address = SockaddrStorage::from(address);
        self.library
            .check(unsafe { (self.library.call.rdma_bind_addr)(self.raw, address.as_ptr()) })
    }

    pub fn resolve_address(&self, peer: SocketAddr, limit: Duration) -> Result<()> {
        let (peer, resolve) = (SockaddrStorage::from(peer), self.library.call.rdma_resolve_addr);
        let started =
            unsafe { resolve(self.raw, ptr::null(), peer.as_ptr(), limit.as_millis() as _) };
        self.finish(started, RDMA_CM_EVENT_ADDR_RESOLVED, limit + GRACE)
    }

    pub fn resolve_route(&self, limit: Duration) -> Result<()> {
        let started =
            unsafe { (self.library.call.rdma_resolve_route)(self.raw, limit.as_millis() as _) };
        self.finish(started, RDMA_CM_EVENT_ROUTE_RESOLVED, limit + GRACE)
    }

    pub fn connect(&self, limit: Duration) -> Result<()> {
        let mut attr = ibv_qp_init_attr { qp_type: IBV_QPT_RC, ..FromZeros::new_zeroed() };
        let (cap, call) = (&mut attr.cap, &self.library.call);
        (cap.max_send_wr, cap.max_recv_wr, cap.max_send_sge, cap.max_recv_sge) = (1, 1, 1, 1);
        self.library
            .check(unsafe { (call.rdma_create_qp)(self.raw, ptr::null_mut(), &mut attr) })?;
        let started = unsafe { (call.rdma_connect)(self.raw, ptr::null_mut()) };
        self.finish(started, RDMA_CM_EVENT_ESTABLISHED, limit)
    }

    fn finish(&self, started: c_int, wanted: rdma_cm_event_type, limit: Duration) -> Result<()> {
        let (library, mut event) = (self.library, ptr::null_mut());
        library.check(started)?;
        let channel = unsafe { BorrowedFd::borrow_raw((*self.channel).fd) };
        let timeout = PollTimeout::try_from(limit).context("the time-out is too long")?;
        ensure!(
            poll(&mut [PollFd::new(channel, PollFlags::POLLIN)], timeout)? > 0,
            "no answer in {limit:?}; check that the peer has an RDMA device on that address, that its program accepts, and that UDP port 4791 passes for RoCE"
        );
        library.check(unsafe { (library.call.rdma_get_cm_event)(self.channel, &mut event) })?;
        let (kind, status) = unsafe { ((*event).event, (*event).status) };
        unsafe { (library.call.rdma_ack_cm_event)(event) };
        library.explain(kind == wanted, io::Error::from_raw_os_error(status.abs()))
    }
}

/// Destroying a connected id disconnects it.
impl Drop for Id<'_> {
    fn drop(&mut self) {
        // SAFETY: both are ours, and the library refuses a null id.
        unsafe {
            (self.library.call.rdma_destroy_ep)(self.raw);
            (self.library.call.rdma_destroy_event_channel)(self.channel);
        }
    }
}
