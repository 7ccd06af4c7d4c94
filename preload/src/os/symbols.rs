//! The functions that our exports stand in front of, and those of librdmacm.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_long, c_uint, c_ulong, c_void};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use libc::{
    epoll_event, fd_set, iovec, mmsghdr, msghdr, nfds_t, pollfd, sigset_t, sockaddr, socklen_t,
    timespec, timeval,
};

use abi::Errno;
use abi::verbs::{ibv_comp_channel, ibv_context};

pub type ThreadBody = unsafe extern "C" fn(*mut c_void) -> *mut c_void;
pub type ExitHandler = unsafe extern "C" fn(*mut c_void);
pub type StatusHandler = unsafe extern "C" fn(c_int, *mut c_void);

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

    #[inline]
    fn within(&self, library: impl FnOnce() -> *mut c_void) -> *mut c_void {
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
        let address = super::quietly(|| unsafe {
            let address = libc::dlsym(library, self.name.as_ptr().cast());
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
/// What follows a semicolon is passed as a variadic argument.
macro_rules! functions {
    ($library:expr; $(
        $name:ident($($argument:ident: $kind:ty),* $(; $extra:ident: $extra_kind:ty)?) -> $result:ty;
    )*) => {
        #[allow(non_upper_case_globals)]
        mod symbol {
            use super::Symbol;
            $(pub static $name: Symbol = Symbol::new(concat!(stringify!($name), "\0"));)*
        }

        /// Says whether all of them exist.
        pub fn look_up_all() -> bool {
            [$(&symbol::$name),*].map(|it| it.within($library)).iter().all(|it| !it.is_null())
        }

        $(#[inline]
        #[allow(clippy::too_many_arguments)]
        pub unsafe fn $name($($argument: $kind),* $(, $extra: $extra_kind)?) -> $result {
            type Function = functions!(@type ($($kind),*) $($extra)? -> $result);
            let address = symbol::$name.within($library);
            // SAFETY: the function of this name has this type, and the caller keeps its contract.
            unsafe {
                match std::mem::transmute::<*mut c_void, Option<Function>>(address) {
                    Some(function) => function($($argument),* $(, $extra)?),
                    None => {
                        Errno::ENOSYS.set();
                        -1
                    }
                }
            }
        })*
    };
    (@type ($($kind:ty),*) -> $result:ty) => { unsafe extern "C" fn($($kind),*) -> $result };
    (@type ($($kind:ty),*) $extra:ident -> $result:ty) => {
        unsafe extern "C" fn($($kind),*, ...) -> $result
    };
}

/// Declares in `real` and `rdma` the calls that both have, and then those of each alone.
macro_rules! libraries {
    (
        both { $($name:ident | $rdma_name:ident $arguments:tt -> $result:ty;)* }
        real { $($real:tt)* }
        rdma { $($rdma:tt)* }
    ) => {
        pub mod real {
            use super::*;
            functions!(|| libc::RTLD_NEXT; $($name $arguments -> $result;)* $($real)*);
        }
        pub mod rdma {
            use super::*;
            functions!(
                || LIBRDMACM.load(Ordering::Relaxed); $($rdma_name $arguments -> $result;)* $($rdma)*
            );
        }
    };
}

libraries! {
    both {
        socket | rsocket(family: c_int, kind: c_int, protocol: c_int) -> c_int;
        bind | rbind(fd: c_int, name: *const sockaddr, size: socklen_t) -> c_int;
        connect | rconnect(fd: c_int, name: *const sockaddr, size: socklen_t) -> c_int;
        listen | rlisten(fd: c_int, backlog: c_int) -> c_int;
        accept | raccept(fd: c_int, name: *mut sockaddr, size: *mut socklen_t) -> c_int;
        getsockname | rgetsockname(fd: c_int, name: *mut sockaddr, size: *mut socklen_t) -> c_int;
        getpeername | rgetpeername(fd: c_int, name: *mut sockaddr, size: *mut socklen_t) -> c_int;
        shutdown | rshutdown(fd: c_int, how: c_int) -> c_int;
        close | rclose(fd: c_int) -> c_int;
        read | rread(fd: c_int, data: *mut c_void, size: usize) -> isize;
        readv | rreadv(fd: c_int, parts: *const iovec, count: c_int) -> isize;
        recv | rrecv(fd: c_int, data: *mut c_void, size: usize, flags: c_int) -> isize;
        recvfrom | rrecvfrom(
            fd: c_int, data: *mut c_void, size: usize, flags: c_int, name: *mut sockaddr,
            name_size: *mut socklen_t
        ) -> isize;
        recvmsg | rrecvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> isize;
        write | rwrite(fd: c_int, data: *const c_void, size: usize) -> isize;
        writev | rwritev(fd: c_int, parts: *const iovec, count: c_int) -> isize;
        send | rsend(fd: c_int, data: *const c_void, size: usize, flags: c_int) -> isize;
        sendto | rsendto(
            fd: c_int, data: *const c_void, size: usize, flags: c_int, name: *const sockaddr,
            name_size: socklen_t
        ) -> isize;
        sendmsg | rsendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> isize;
        setsockopt | rsetsockopt(
            fd: c_int, level: c_int, name: c_int, value: *const c_void, size: socklen_t
        ) -> c_int;
        getsockopt | rgetsockopt(
            fd: c_int, level: c_int, name: c_int, value: *mut c_void, size: *mut socklen_t
        ) -> c_int;
        fcntl | rfcntl(fd: c_int, command: c_int; argument: usize) -> c_int;
        poll | rpoll(entries: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int;
        epoll_create1 | repoll_create(flags: c_int) -> c_int;
        epoll_ctl | repoll_ctl(set: c_int, operation: c_int, fd: c_int, event: *mut epoll_event) -> c_int;
        epoll_wait | repoll_wait(set: c_int, events: *mut epoll_event, room: c_int, timeout: c_int) -> c_int;
    }
    real {
        accept4(fd: c_int, name: *mut sockaddr, size: *mut socklen_t, flags: c_int) -> c_int;
        recvmmsg(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int, timeout: *mut timespec) -> c_int;
        sendmmsg(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int) -> c_int;
        sendfile(fd: c_int, file: c_int, offset: *mut libc::off_t, size: usize) -> isize;
        sendfile64(fd: c_int, file: c_int, offset: *mut i64, size: usize) -> isize;
        splice(from: c_int, from_at: *mut i64, to: c_int, to_at: *mut i64, size: usize, flags: c_uint) -> isize;
        fcntl64(fd: c_int, command: c_int; argument: usize) -> c_int;
        ioctl(fd: c_int, request: c_ulong; argument: *mut c_void) -> c_int;
        dup(fd: c_int) -> c_int;
        dup2(fd: c_int, target: c_int) -> c_int;
        dup3(fd: c_int, target: c_int, flags: c_int) -> c_int;
        close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int;
        closefrom(first: c_int) -> c_int;
        eventfd(count: c_uint, flags: c_int) -> c_int;
        epoll_create(size: c_int) -> c_int;
        epoll_pwait(set: c_int, events: *mut epoll_event, room: c_int, timeout: c_int, mask: *const sigset_t) -> c_int;
        epoll_pwait2(
            set: c_int, events: *mut epoll_event, room: c_int, timeout: *const timespec,
            mask: *const sigset_t
        ) -> c_int;
        ppoll(entries: *mut pollfd, count: nfds_t, timeout: *const timespec, mask: *const sigset_t) -> c_int;
        select(count: c_int, read: *mut fd_set, write: *mut fd_set, except: *mut fd_set, timeout: *mut timeval) -> c_int;
        pselect(
            count: c_int, read: *mut fd_set, write: *mut fd_set, except: *mut fd_set,
            timeout: *const timespec, mask: *const sigset_t
        ) -> c_int;
        open(path: *const c_char, flags: c_int; mode: c_uint) -> c_int;
        pthread_create(
            thread: *mut libc::pthread_t, attributes: *const libc::pthread_attr_t,
            body: Option<ThreadBody>, argument: *mut c_void
        ) -> c_int;
        _exit(status: c_int) -> c_long;
        __cxa_atexit(handler: Option<ExitHandler>, argument: *mut c_void, file: *mut c_void) -> c_int;
        on_exit(handler: Option<StatusHandler>, argument: *mut c_void) -> c_int;
    }
    rdma {
        rdma_get_devices(count: *mut c_int) -> isize;
        rdma_free_devices(list: isize) -> c_int;
    }
}

static LIBRDMACM: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

/// Loads librdmacm, which a process that never needs it is spared. Says whether it has every call.
///
/// It is the one that the process has, else the one that came with this file, else the system's.
pub fn load_librdmacm() -> bool {
    const SONAME: &CStr = c"librdmacm.so.1";
    let beside = |name| {
        let path = own_directory()?.join(name).into_os_string();
        open(&CString::new(path.into_vec()).ok()?, 0)
    };
    let library = open(SONAME, libc::RTLD_NOLOAD)
        .or_else(|| ["librdmacm.so", "../librdmacm.so.1"].into_iter().find_map(beside))
        .or_else(|| open(SONAME, 0));
    let Some(library) = library else { return false };
    LIBRDMACM.store(library, Ordering::Relaxed);
    let _ = CODE.set(segment_of(Symbol::new("rsocket\0").within(|| library).addr()));
    rdma::look_up_all()
}

/// Where librdmacm's functions are.
static CODE: OnceLock<Range<usize>> = OnceLock::new();

pub fn is_librdmacms(function: usize) -> bool {
    CODE.get().is_some_and(|code| code.contains(&function))
}

fn segment_of(address: usize) -> Range<usize> {
    unsafe extern "C" fn widen(
        file: *mut libc::dl_phdr_info,
        _: usize,
        range: *mut c_void,
    ) -> c_int {
        // SAFETY: libc describes a loaded file, and `range` is the one below.
        let (file, headers, range) = unsafe {
            let headers = std::slice::from_raw_parts((*file).dlpi_phdr, (*file).dlpi_phnum.into());
            (&*file, headers, &mut *range.cast::<Range<usize>>())
        };
        let mut segments = headers.iter().filter(|it| it.p_type == libc::PT_LOAD).map(|it| {
            let start = file.dlpi_addr.wrapping_add(it.p_vaddr) as usize;
            start..start + it.p_memsz as usize
        });
        segments.find(|it| it.contains(&range.start)).map(|found| *range = found).is_some().into()
    }

    let mut range = address..address;
    // SAFETY: the range outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(widen), (&raw mut range).cast()) };
    range
}

fn open(name: &CStr, flags: c_int) -> Option<*mut c_void> {
    // SAFETY: the name is a C string. A failure's message is not left for the program.
    unsafe {
        let library = libc::dlopen(name.as_ptr(), libc::RTLD_NOW | flags);
        library.is_null().then(|| libc::dlerror()).is_none().then_some(library)
    }
}

/// `None` if this file was named by a relative path, which may lead elsewhere by now.
fn own_directory() -> Option<&'static Path> {
    // SAFETY: zeroes are valid for the description, whose name lasts as long as we are loaded.
    let file = unsafe {
        let mut about: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(ptr::from_ref(&LIBRDMACM).cast(), &mut about) != 0).then_some(())?;
        CStr::from_ptr(about.dli_fname)
    };
    Path::new(OsStr::from_bytes(file.to_bytes())).parent().filter(|it| it.is_absolute())
}

pub fn has_liburing() -> bool {
    !Symbol::new("io_uring_submit\0").within(|| libc::RTLD_DEFAULT).is_null()
}

/// libibverbs' own, which may have been loaded where `RTLD_NEXT` does not look.
pub unsafe fn create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
    type Function = unsafe extern "C" fn(*mut ibv_context) -> *mut ibv_comp_channel;
    static SYMBOL: Symbol = Symbol::new("ibv_create_comp_channel\0");
    let loaded = || open(c"libibverbs.so.1", libc::RTLD_NOLOAD).unwrap_or(libc::RTLD_NEXT);
    let address = if SYMBOL.next().is_null() { SYMBOL.within(loaded) } else { SYMBOL.next() };
    // SAFETY: the function of this name has this type, and the caller keeps its contract.
    unsafe {
        match std::mem::transmute::<*mut c_void, Option<Function>>(address) {
            Some(function) => function(context),
            None => {
                Errno::ENOSYS.set();
                ptr::null_mut()
            }
        }
    }
}

/// Makes librdmacm open the devices now, and tells `note` of each descriptor that they have.
pub fn open_devices(note: impl Fn(c_int)) {
    // SAFETY: the count may be null. The list ends with null, and is given back once.
    unsafe {
        let list = rdma::rdma_get_devices(ptr::null_mut());
        if list != 0 {
            let contexts = ptr::with_exposed_provenance::<*const ibv_context>(list as usize);
            for context in (0..).map_while(|index| (*contexts.add(index)).as_ref()) {
                [context.cmd_fd, context.async_fd].into_iter().for_each(&note);
            }
            rdma::rdma_free_devices(list);
        }
    }
}
