//! The library's own threads.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_uint, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::fd::{self, Fd};
use super::fork::PerProcess;
use super::{checked, heap, signal};
use abi::{Errno, Result};

/// How often a process whose main thread has left looks for the program's other threads.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// The unit of the upper half of [`Census::running`].
const CHANGE: u64 = 1 << 32;

thread_local! {
    static IS_LIBRARY: Cell<bool> = const { Cell::new(false) };
    static IS_ISOLATED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
struct Census {
    /// The low half counts our threads, and the upper half the changes to that. A thread counts
    /// itself in and out, so the count is never too high.
    running: AtomicU64,
    has_spawned: AtomicBool,
    needs_watcher: AtomicBool,
}

static CENSUS: PerProcess<Census> = PerProcess::new();

fn census() -> Result<&'static Census> {
    CENSUS.get_or_make(|| Ok(Census::default()))
}

/// Whether this thread's calls to libc are ours. The preload passes those straight on.
#[inline]
pub fn is_library() -> bool {
    IS_LIBRARY.get()
}

/// Makes the calls of `body` ours, on a thread of the program's. No signal handler may run in it.
pub fn as_library<R>(body: impl FnOnce() -> R) -> R {
    let before = IS_LIBRARY.replace(true);
    let result = body();
    IS_LIBRARY.set(before);
    result
}

/// Tells this thread from every other that is running.
#[inline]
pub fn id() -> usize {
    // SAFETY: there are no pointers.
    unsafe { libc::pthread_self() as usize }
}

/// Whether this thread has the descriptor table that [`isolate`] made, and not the program's.
pub fn is_isolated() -> bool {
    IS_ISOLATED.get()
}

/// Gives this thread, and those that it goes on to start, a descriptor table of their own. It has
/// `/dev/null` as 0, 1 and 2, or the program's 2 if `keeps_stderr`. Only one thread may call it.
pub fn isolate(keeps_stderr: bool) -> Result<()> {
    let first: c_int = if keeps_stderr { 3 } else { 0 };
    // SAFETY: there are no pointers, and the descriptors that are closed are copies.
    unsafe {
        let flags = libc::CLOSE_RANGE_UNSHARE;
        if libc::syscall(libc::SYS_close_range, first, c_uint::MAX, flags) != 0 {
            checked(libc::unshare(libc::CLONE_FILES))?;
            // Reading the size takes a descriptor.
            libc::close(0);
            (first..fd::table_size() as c_int).for_each(|fd| _ = libc::close(fd));
        }
        (0..2).for_each(|fd| _ = libc::close(fd));
    }
    IS_ISOLATED.set(true);
    // libibverbs prints to descriptor 2, which must not be a connection.
    let open = || Fd::open(c"/dev/null", libc::O_RDWR).or_else(|_| Fd::open(c"/", libc::O_PATH));
    while let Some(filler) = Some(open()?).filter(|it| it.raw() <= libc::STDERR_FILENO) {
        filler.into_raw();
    }
    Ok(())
}

/// Whether the program has just one thread. A main thread that has left still counts. It also says
/// no without `/proc`, and while a thread of ours starts or ends.
pub fn program_has_one() -> bool {
    let running = || CENSUS.existing().map_or(0, |census| census.running.load(SeqCst));
    let before = running();
    let links = fd::status_of(c"/proc/self/task").ok().map(|tasks| tasks.st_nlink);
    // The directory has two links, and one for each thread.
    links == Some((before % CHANGE + 3) as _) && running() == before
}

/// For a main thread that is about to leave. libc ends a process with its last thread, and ours
/// must not count, whenever they start.
pub fn exit_with_last_of_program() {
    if let Ok(census) = census() {
        census.needs_watcher.store(true, SeqCst);
        start_watcher(census);
    }
}

fn start_watcher(census: &Census) {
    if census.has_spawned.load(SeqCst) && !is_isolated() && census.needs_watcher.swap(false, SeqCst)
    {
        let _ = spawn(c"rspreload-exit", watch as fn());
    }
}

fn watch() {
    let main_has_left = || {
        let mut buffer = [0; 256];
        let status = fd::read_file(c"/proc/self/status", &mut buffer).unwrap_or_default();
        status.split(|&byte| byte == b'\n').any(|line| line.starts_with(b"State:\tZ"))
    };
    while !(program_has_one() && main_has_left()) {
        std::thread::sleep(WATCH_INTERVAL);
    }
    // The exit handlers are the program's.
    IS_LIBRARY.set(false);
    // SAFETY: the program has no other thread that could be in `exit`.
    unsafe { libc::exit(0) }
}

/// Starts a thread that takes none of the program's signals and is never joined.
/// A panic in `body` aborts the process.
pub fn spawn<F: FnOnce() + Send + 'static>(name: &'static CStr, body: F) -> Result<()> {
    extern "C" fn start<F: FnOnce()>(argument: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` gave up this box, and the name is a C string.
        let (census, is_isolated, body) = unsafe {
            let (name, rest) = *Box::from_raw(argument.cast::<(&CStr, (&Census, bool, F))>());
            libc::prctl(libc::PR_SET_NAME, name.as_ptr());
            rest
        };
        IS_LIBRARY.set(true);
        IS_ISOLATED.set(is_isolated);
        census.running.fetch_add(CHANGE + 1, SeqCst);
        body();
        census.running.fetch_add(CHANGE - 1, SeqCst);
        ptr::null_mut()
    }

    let census = census()?;
    census.has_spawned.store(true, SeqCst);
    start_watcher(census);
    let argument = Box::into_raw(heap::boxed((name, (census, is_isolated(), body)))?);
    // SAFETY: the thread's id is filled before it is read, and the box has one owner.
    unsafe {
        let mut thread = MaybeUninit::uninit();
        let code = signal::with_blocked(&[], || {
            libc::pthread_create(thread.as_mut_ptr(), ptr::null(), start::<F>, argument.cast())
        });
        if code != 0 {
            drop(Box::from_raw(argument));
            // A socket call's EAGAIN would mean something else.
            return Err(Errno::ENOMEM);
        }
        libc::pthread_detach(thread.assume_init());
    }
    Ok(())
}
