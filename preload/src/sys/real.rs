//! The functions that our exports stand in front of.

use std::ffi::{c_int, c_long, c_uint, c_ulong, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use abi::{Errno, Result};
use libc::{
    epoll_event, fd_set, iovec, mmsghdr, msghdr, nfds_t, pid_t, pollfd, rlimit64, sigset_t,
    sockaddr, socklen_t, timespec, timeval,
};

pub type ExitHandler = unsafe extern "C" fn(*mut c_void);
pub type StatusHandler = unsafe extern "C" fn(c_int, *mut c_void);

/// Converts libc's "-1 and errno".
#[inline]
pub fn checked<T: PartialEq + From<i8>>(result: T) -> Result<T> {
    if result == T::from(-1) { Err(Errno::last()) } else { Ok(result) }
}

/// Likewise for a count of bytes.
#[inline]
pub fn counted(result: isize) -> Result<usize> {
    checked(result).map(isize::cast_unsigned)
}

/// A function that is looked up by name on first use.
pub struct Symbol {
    /// Ends with a NUL.
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Symbol {
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(ptr::null_mut()) }
    }

    /// Null if the handle that `library` gives has no such function.
    #[inline]
    pub fn within(&self, library: impl FnOnce() -> *mut c_void) -> *mut c_void {
        let known = self.address.load(Ordering::Relaxed);
        if known.is_null() { self.look_up(library()) } else { known }
    }

    /// The definition that the program would have reached without us, or null.
    #[inline]
    pub fn next(&self) -> *mut c_void {
        self.within(|| libc::RTLD_NEXT)
    }

    #[cold]
    fn look_up(&self, library: *mut c_void) -> *mut c_void {
        // SAFETY: the name is a C string. A failure's message is not left for the program.
        let address = Errno::preserving(|| unsafe {
            let name = self.name.as_ptr().cast();
            let mut address = libc::dlsym(library, name);
            // Before glibc 2.36 this finds the oldest version, which gives a bad program to the shell.
            if cfg!(target_arch = "x86_64")
                && matches!(self.name, "posix_spawn\0" | "posix_spawnp\0")
                && address == libc::dlvsym(library, name, c"GLIBC_2.2.5".as_ptr())
            {
                address = libc::dlvsym(library, name, c"GLIBC_2.15".as_ptr());
            }
            if address.is_null() {
                libc::dlerror();
            }
            address
        });
        self.address.store(address, Ordering::Relaxed);
        address
    }
}

/// Declares functions that are reached through a [`Symbol`], and fail with ENOSYS if missing.
/// What follows a semicolon is passed as variadic arguments.
macro_rules! functions {
    ($(
        $name:ident($($argument:ident: $kind:ty),* $(; $($extra:ident: $extra_kind:ty),+)?) -> $result:ty;
    )*) => {
        #[allow(non_upper_case_globals)]
        mod symbol {
            use super::Symbol;
            $(pub static $name: Symbol = Symbol::new(concat!(stringify!($name), "\0"));)*
        }

        /// Looking a function up is not safe in a signal handler, so all are looked up at the start.
        pub fn look_up_all() {
            $(symbol::$name.next();)*
        }

        $(#[inline]
        #[allow(clippy::too_many_arguments, non_snake_case)]
        pub unsafe fn $name($($argument: $kind),* $($(, $extra: $extra_kind)+)?) -> $result {
            type Function = functions!(@type ($($kind),*) $($($extra)+)? -> $result);
            // SAFETY: the function of this name has this type, and the caller keeps its contract.
            unsafe {
                match std::mem::transmute::<*mut c_void, Option<Function>>(symbol::$name.next()) {
                    Some(function) => function($($argument),* $($(, $extra)+)?),
                    None => {
                        Errno::ENOSYS.set();
                        -1
                    }
                }
            }
        })*
    };
    (@type ($($kind:ty),*) -> $result:ty) => { unsafe extern "C" fn($($kind),*) -> $result };
    (@type ($($kind:ty),*) $($extra:ident)+ -> $result:ty) => {
        unsafe extern "C" fn($($kind),*, ...) -> $result
    };
}

functions! {
    socket(family: c_int, kind: c_int, protocol: c_int) -> c_int;
    bind(fd: c_int, name: *const sockaddr, size: socklen_t) -> c_int;
    connect(fd: c_int, name: *const sockaddr, size: socklen_t) -> c_int;
    listen(fd: c_int, backlog: c_int) -> c_int;
    accept(fd: c_int, name: *mut sockaddr, size: *mut socklen_t) -> c_int;
    accept4(fd: c_int, name: *mut sockaddr, size: *mut socklen_t, flags: c_int) -> c_int;
    getsockname(fd: c_int, name: *mut sockaddr, size: *mut socklen_t) -> c_int;
    getpeername(fd: c_int, name: *mut sockaddr, size: *mut socklen_t) -> c_int;
    setsockopt(fd: c_int, level: c_int, name: c_int, value: *const c_void, size: socklen_t) -> c_int;
    getsockopt(fd: c_int, level: c_int, name: c_int, value: *mut c_void, size: *mut socklen_t) -> c_int;
    shutdown(fd: c_int, how: c_int) -> c_int;

    read(fd: c_int, data: *mut c_void, size: usize) -> isize;
    readv(fd: c_int, parts: *const iovec, count: c_int) -> isize;
    recv(fd: c_int, data: *mut c_void, size: usize, flags: c_int) -> isize;
    recvfrom(
        fd: c_int, data: *mut c_void, size: usize, flags: c_int, name: *mut sockaddr,
        name_size: *mut socklen_t
    ) -> isize;
    recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> isize;
    recvmmsg(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int, timeout: *mut timespec) -> c_int;
    write(fd: c_int, data: *const c_void, size: usize) -> isize;
    writev(fd: c_int, parts: *const iovec, count: c_int) -> isize;
    send(fd: c_int, data: *const c_void, size: usize, flags: c_int) -> isize;
    sendto(
        fd: c_int, data: *const c_void, size: usize, flags: c_int, name: *const sockaddr,
        name_size: socklen_t
    ) -> isize;
    sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> isize;
    sendmmsg(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int) -> c_int;
    sendfile(fd: c_int, file: c_int, offset: *mut libc::off_t, size: usize) -> isize;
    sendfile64(fd: c_int, file: c_int, offset: *mut i64, size: usize) -> isize;
    splice(from: c_int, from_at: *mut i64, to: c_int, to_at: *mut i64, size: usize, flags: c_uint) -> isize;

    close(fd: c_int) -> c_int;
    close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int;
    closefrom(first: c_int) -> c_int;
    fclose(stream: *mut libc::FILE) -> c_int;
    dup(fd: c_int) -> c_int;
    dup2(fd: c_int, target: c_int) -> c_int;
    dup3(fd: c_int, target: c_int, flags: c_int) -> c_int;
    fcntl(fd: c_int, command: c_int; argument: usize) -> c_int;
    fcntl64(fd: c_int, command: c_int; argument: usize) -> c_int;
    ioctl(fd: c_int, request: c_ulong; argument: *mut c_void) -> c_int;

    poll(entries: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int;
    ppoll(entries: *mut pollfd, count: nfds_t, timeout: *const timespec, mask: *const sigset_t) -> c_int;
    select(count: c_int, read: *mut fd_set, write: *mut fd_set, except: *mut fd_set, timeout: *mut timeval) -> c_int;
    pselect(
        count: c_int, read: *mut fd_set, write: *mut fd_set, except: *mut fd_set,
        timeout: *const timespec, mask: *const sigset_t
    ) -> c_int;
    epoll_create(size: c_int) -> c_int;
    epoll_create1(flags: c_int) -> c_int;
    epoll_ctl(set: c_int, operation: c_int, fd: c_int, event: *mut epoll_event) -> c_int;
    epoll_wait(set: c_int, events: *mut epoll_event, room: c_int, timeout: c_int) -> c_int;
    epoll_pwait(set: c_int, events: *mut epoll_event, room: c_int, timeout: c_int, mask: *const sigset_t) -> c_int;
    epoll_pwait2(
        set: c_int, events: *mut epoll_event, room: c_int, timeout: *const timespec,
        mask: *const sigset_t
    ) -> c_int;

    syscall(number: c_long; a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long;
    prctl(option: c_int; a: usize, b: usize, c: usize, d: usize) -> c_int;
    setrlimit(resource: c_int, limit: *const rlimit64) -> c_int;
    prlimit(pid: pid_t, resource: c_int, limit: *const rlimit64, old: *mut rlimit64) -> c_int;
    _Fork() -> c_int;
    _exit(status: c_int) -> c_long;
    __cxa_atexit(handler: Option<ExitHandler>, argument: *mut c_void, file: *mut c_void) -> c_int;
    on_exit(handler: Option<StatusHandler>, argument: *mut c_void) -> c_int;
}
