//! Calls on one of the program's TCP sockets.

use std::ffi::{c_int, c_ulong};
use std::ptr;
use std::time::Duration;

use abi::{Errno, Result};
use libc::{IPPROTO_TCP, SOL_SOCKET, iovec, sockaddr, socklen_t};
use proto::address::Address;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::real::{self, checked, counted};
use super::wait;

const SO_BUF_LOCK: c_int = 72;
/// How long a write that must succeed waits for the kernel to find memory.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

pub const ESTABLISHED: u8 = 1;
pub const SYN_SENT: u8 = 2;
pub const LISTENING: u8 = 10;

/// `struct linger`.
pub type Linger = [c_int; 2];
pub const RESET_ON_CLOSE: Linger = [1, 0];

/// The part of `struct tcp_info` that Linux 4.19 has.
#[repr(C)]
#[derive(FromBytes, IntoBytes)]
struct Info {
    _before: [u8; 120],
    bytes_acked: u64,
    bytes_received: u64,
    _segments: [u32; 2],
    notsent_bytes: u32,
    _between: [u8; 52],
    bytes_sent: u64,
    bytes_retrans: u64,
}

/// How many bytes the socket has ever been given, by whatever process, and how many have come.
#[derive(Clone, Copy)]
pub struct Offsets {
    pub written: u64,
    pub arrived: u64,
}

#[derive(Clone, Copy)]
pub struct Tcp(pub c_int);

/// By its poll events. An entry in the error queue gives `POLLERR` alone.
pub fn has_failed(events: i16) -> bool {
    events & libc::POLLERR != 0 && events & libc::POLLHUP != 0
}

type NameCall = unsafe fn(c_int, *mut sockaddr, *mut socklen_t) -> c_int;

impl Tcp {
    pub fn open(family: c_int) -> Result<Self> {
        // SAFETY: there are no pointers.
        checked(unsafe { real::socket(family, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0) })
            .map(Self)
    }

    /// Returns how much of `value` it filled.
    pub fn read_option(self, level: c_int, name: c_int, value: &mut [u8]) -> Result<usize> {
        let mut size = value.len() as socklen_t;
        // SAFETY: the size is the buffer's, and no option that we read is written beyond it.
        checked(unsafe {
            real::getsockopt(self.0, level, name, value.as_mut_ptr().cast(), &mut size)
        })?;
        Ok(size as usize)
    }

    pub fn option<T: FromBytes + IntoBytes>(self, level: c_int, name: c_int) -> Result<T> {
        let mut value = T::new_zeroed();
        self.read_option(level, name, value.as_mut_bytes()).map(|_| value)
    }

    pub fn number(self, level: c_int, name: c_int) -> Result<c_int> {
        self.option(level, name)
    }

    pub fn set<T: IntoBytes + Immutable>(self, level: c_int, name: c_int, value: T) {
        let size = size_of::<T>() as socklen_t;
        // SAFETY: the size is the value's.
        unsafe { real::setsockopt(self.0, level, name, (&raw const value).cast(), size) };
    }

    /// Fails for anything but a TCP socket.
    pub fn state(self) -> Result<u8> {
        if self.number(SOL_SOCKET, libc::SO_PROTOCOL)? != IPPROTO_TCP {
            return Err(Errno::EOPNOTSUPP);
        }
        self.option(IPPROTO_TCP, libc::TCP_INFO)
    }

    pub fn offsets(self) -> Result<Offsets> {
        let mut info: Info = zerocopy::FromZeros::new_zeroed();
        if self.read_option(IPPROTO_TCP, libc::TCP_INFO, info.as_mut_bytes())? < size_of::<Info>() {
            return Err(Errno::EOPNOTSUPP);
        }
        let written =
            info.bytes_sent.wrapping_sub(info.bytes_retrans) + u64::from(info.notsent_bytes);
        Ok(Offsets { written, arrived: info.bytes_received })
    }

    /// A client's SYN counts as a byte, once it is acknowledged.
    pub fn has_never_connected(self) -> bool {
        self.option::<Info>(IPPROTO_TCP, libc::TCP_INFO).is_ok_and(|info| info.bytes_acked == 0)
    }

    /// `SO_RCVTIMEO` or `SO_SNDTIMEO`.
    pub fn timeout(self, name: c_int) -> Option<Duration> {
        let [seconds, micros] = self.option::<[usize; 2]>(SOL_SOCKET, name).ok()?;
        let time = Duration::from_secs(seconds as u64) + Duration::from_micros(micros as u64);
        (!time.is_zero()).then_some(time)
    }

    fn name_by(self, call: NameCall) -> Result<Address> {
        let mut bytes = [0_u8; size_of::<libc::sockaddr_storage>()];
        let mut size = bytes.len() as socklen_t;
        // SAFETY: the size is the buffer's.
        checked(unsafe { call(self.0, bytes.as_mut_ptr().cast(), &mut size) })?;
        Address::from_bytes(bytes.get(..size as usize).ok_or(Errno::EINVAL)?)
    }

    pub fn name(self) -> Result<Address> {
        self.name_by(real::getsockname)
    }

    pub fn peer(self) -> Result<Address> {
        self.name_by(real::getpeername)
    }

    fn count(self, request: c_ulong) -> u64 {
        let mut count: c_int = 0;
        // SAFETY: both requests write one number.
        unsafe { real::ioctl(self.0, request, (&raw mut count).cast()) };
        count.try_into().unwrap_or(0)
    }

    pub fn unread(self) -> u64 {
        self.count(libc::FIONREAD as _)
    }

    pub fn unacknowledged(self) -> u64 {
        self.count(libc::TIOCOUTQ as _)
    }

    /// The poll events that hold now.
    pub fn events(self) -> i16 {
        let events = libc::POLLIN | libc::POLLPRI | libc::POLLOUT | libc::POLLRDHUP;
        let mut entry = [libc::pollfd { fd: self.0, events, revents: 0 }];
        while wait::poll(&mut entry, Some(Duration::ZERO), None) == Err(Errno::EINTR) {}
        entry[0].revents
    }

    /// If nothing is unread, this takes the socket's error.
    pub fn peek(self, buffer: &mut [u8], flags: c_int) -> Result<usize> {
        let flags = flags | libc::MSG_PEEK;
        // SAFETY: the size is the buffer's.
        counted(unsafe { real::recv(self.0, buffer.as_mut_ptr().cast(), buffer.len(), flags) })
    }

    /// Drops so many unread bytes.
    pub fn discard(self, count: u64) -> Result<()> {
        let flags = libc::MSG_TRUNC | libc::MSG_DONTWAIT;
        // SAFETY: with this flag TCP copies nothing.
        let done = counted(unsafe { real::recv(self.0, ptr::null_mut(), count as usize, flags) })?;
        if done as u64 == count { Ok(()) } else { Err(Errno::EIO) }
    }

    /// Gives the kernel all of `parts` and has it send them, whatever the socket's buffer and mode.
    /// The kernel checks the addresses.
    pub fn write_all(self, mut parts: [iovec; 3]) -> Result<()> {
        let mut before = None;
        let result = loop {
            // SAFETY: zeroes are an empty message, and the kernel only reads the parts.
            let sent = counted(unsafe {
                let mut message: libc::msghdr = std::mem::zeroed();
                (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), parts.len() as _);
                real::sendmsg(self.0, &message, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL)
            });
            let mut sent = match sent {
                Err(Errno::EAGAIN) => 0,
                Err(error) => break Err(error),
                Ok(sent) => sent,
            };
            for part in &mut parts {
                let taken = sent.min(part.iov_len);
                part.iov_base = part.iov_base.wrapping_byte_add(taken);
                part.iov_len -= taken;
                sent -= taken;
            }
            let mut entry = [libc::pollfd { fd: self.0, events: libc::POLLOUT, revents: 0 }];
            if parts.iter().all(|part| part.iov_len == 0) {
                break Ok(());
            } else if before.is_none() {
                before = Some(self.lift_send_limits());
            } else if wait::poll(&mut entry, Some(WRITE_TIMEOUT), None) == Ok(0) {
                break Err(Errno::ETIMEDOUT);
            }
        };
        if let Some((size, locks, low_water)) = before {
            self.set(IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, low_water);
            // Before Linux 5.14 the size can no longer follow the traffic, so it is left large.
            if let Ok(locks) = locks {
                self.set(SOL_SOCKET, libc::SO_SNDBUF, size / 2);
                self.set(SOL_SOCKET, SO_BUF_LOCK, locks);
            }
        }
        // Setting this sends what Nagle's rule or a cork holds back.
        let was_prompt = self.number(IPPROTO_TCP, libc::TCP_NODELAY).unwrap_or(0);
        self.set(IPPROTO_TCP, libc::TCP_NODELAY, 1);
        self.set(IPPROTO_TCP, libc::TCP_NODELAY, was_prompt);
        result
    }

    /// Returns the buffer's size, which sizes the program has chosen, and the low-water mark.
    fn lift_send_limits(self) -> (c_int, Result<c_int>, c_int) {
        let size = self.number(SOL_SOCKET, libc::SO_SNDBUF).unwrap_or(0);
        let locks = self.number(SOL_SOCKET, SO_BUF_LOCK);
        let low_water = self.number(IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT).unwrap_or(0);
        self.set(SOL_SOCKET, libc::SO_SNDBUF, size.max(1 << 20));
        self.set(IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, c_int::MAX);
        (size, locks, low_water)
    }

    /// Wakes whoever waits for the socket to be writable, in any process, and changes nothing.
    pub fn wake_writers(self) {
        if let Ok(low_water) = self.number(IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT) {
            self.set(IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, low_water);
        }
    }

    pub fn shut_down(self, how: c_int) -> Result<()> {
        // SAFETY: there are no pointers.
        checked(unsafe { real::shutdown(self.0, how) }).map(drop)
    }

    /// Drops what is unread, and leaves an error for the next call of any holder.
    pub fn reset(self) {
        let has_error = || has_failed(self.events());
        if has_error() {
            let _ = Some(self.unread()).filter(|&count| count > 0).map(|count| self.discard(count));
            return;
        }
        let local = self.name();
        self.disconnect();
        // A write of ours takes the error of a reset that comes just before it.
        if let (false, Ok(local)) = (has_error(), local) {
            self.abort_a_connect(local);
        }
        // After the error it reads as ended. Without one, it must stay unconnected.
        if has_error() {
            let _ = self.shut_down(libc::SHUT_RDWR);
        }
    }

    fn connect(self, address: &[u8]) {
        // SAFETY: the size is the address's.
        unsafe { real::connect(self.0, address.as_ptr().cast(), address.len() as _) };
    }

    /// It leaves `ECONNRESET`, unless the connection had ended already.
    fn disconnect(self) {
        self.connect(&[0; size_of::<sockaddr>()]);
    }

    /// The only way to give a closed socket `ECONNRESET` again. The connect goes to port 0 of this
    /// host, where nothing can listen, and a filter keeps the refusal from ending it first.
    fn abort_a_connect(self, local: Address) {
        let (code, at_once) = ((libc::BPF_RET | libc::BPF_K) as u16, [0_usize, 1]);
        let drop_all = libc::sock_filter { code, jt: 0, jf: 0, k: 0 };
        let program = libc::sock_fprog { len: 1, filter: (&raw const drop_all).cast_mut() };
        let (filter, size) = ((&raw const program).cast(), size_of_val(&program) as _);
        let timeout: [usize; 2] = self.option(SOL_SOCKET, libc::SO_SNDTIMEO).unwrap_or_default();
        // SAFETY: the size is the program's, and the kernel copies its one instruction.
        unsafe { real::setsockopt(self.0, SOL_SOCKET, libc::SO_ATTACH_FILTER, filter, size) };
        self.set(SOL_SOCKET, libc::SO_SNDTIMEO, at_once);
        self.connect(local.with_port(0).bytes());
        self.disconnect();
        self.set(SOL_SOCKET, libc::SO_SNDTIMEO, timeout);
        self.set(SOL_SOCKET, libc::SO_DETACH_FILTER, 0);
    }
}
