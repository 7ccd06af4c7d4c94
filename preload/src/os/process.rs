//! Signals, forks, and facts about this process.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;

use libc::sigset_t;

use super::checked;
use super::symbols::real;
use abi::Result;

unsafe extern "C" {
    static program_invocation_short_name: *const c_char;
}

#[derive(Clone, Copy)]
pub struct Signals(pub sigset_t);

impl Signals {
    fn none() -> Self {
        // SAFETY: zeroes are the empty set.
        Self(unsafe { std::mem::zeroed() })
    }

    pub fn all() -> Self {
        let mut set = std::mem::MaybeUninit::zeroed();
        // SAFETY: sigfillset fills it.
        unsafe {
            libc::sigfillset(set.as_mut_ptr());
            Self(set.assume_init())
        }
    }

    /// Blocks these in this thread as well, until the result is dropped.
    pub fn block(&self) -> Blocked {
        let mut before = *self;
        // SAFETY: both sets outlive the call.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &self.0, &mut before.0) };
        Blocked(before)
    }

    /// Makes this the mask for an instant. It fails with EINTR if a handler ran.
    pub fn deliver_others(&self) -> Result<()> {
        // SAFETY: zeroes are no time, and there is no entry.
        checked(unsafe { real::ppoll(ptr::null_mut(), 0, &std::mem::zeroed(), &self.0) }).map(drop)
    }
}

/// Holds the mask to go back to.
pub struct Blocked(pub Signals);

impl Drop for Blocked {
    fn drop(&mut self) {
        // SAFETY: the set outlives the call.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0.0, ptr::null_mut()) };
    }
}

pub fn program_name() -> &'static [u8] {
    // SAFETY: libc sets it to a C string before any code of ours runs.
    unsafe { CStr::from_ptr(program_invocation_short_name) }.to_bytes()
}

pub fn descriptor_limit() -> c_int {
    // SAFETY: there are no pointers.
    unsafe { libc::sysconf(libc::_SC_OPEN_MAX) }.try_into().unwrap_or(c_int::MAX)
}

fn status<T>(label: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut buffer = [0; 4096];
    let status = sys::fd::read_file(c"/proc/self/status", &mut buffer).ok()?;
    let value =
        status.split(|&byte| byte == b'\n').find_map(|it| it.strip_prefix(label.as_bytes()));
    parse(str::from_utf8(value?).ok()?.trim())
}

/// A number that `/proc/self/status` gives, such as `"Threads:"`.
pub fn status_figure(label: &str) -> Option<usize> {
    status(label, |value| value.parse().ok())
}

pub fn main_thread_is_gone() -> bool {
    status("State:", |state| Some(state.starts_with('Z'))) == Some(true)
}

pub fn user() -> libc::uid_t {
    // SAFETY: there are no pointers.
    unsafe { libc::geteuid() }
}

pub fn is_main_thread() -> bool {
    // SAFETY: there are no pointers.
    unsafe { libc::gettid() == libc::getpid() }
}

pub fn random() -> u64 {
    let mut value = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    // SAFETY: the size is the number's.
    unsafe { libc::getrandom((&raw mut value).cast(), 8, libc::GRND_NONBLOCK) };
    value
}

pub type ForkHandler = Option<unsafe extern "C" fn()>;

pub fn on_fork(before: ForkHandler, in_parent: ForkHandler, in_child: ForkHandler) {
    // SAFETY: the handlers are never unloaded.
    unsafe { libc::pthread_atfork(before, in_parent, in_child) };
}

/// Returns the child's id, or 0 in the child.
pub fn fork() -> Result<libc::pid_t> {
    // SAFETY: there are no pointers.
    checked(unsafe { libc::fork() })
}

/// Forks a child that dies with this thread. Returns its id, or 0 in the child.
pub fn fork_successor() -> Result<libc::pid_t> {
    let child = fork()?;
    if child == 0 {
        // SAFETY: there are no pointers.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
    }
    Ok(child)
}

/// Passes signals on to `child` until it ends, and returns how it did. All must be blocked.
pub fn stand_in_for(child: libc::pid_t) -> c_int {
    // SAFETY: zeroes are valid for the description, which outlives the calls.
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        let (mut status, mut about) = (0, std::mem::zeroed());
        while libc::waitpid(child, &mut status, libc::WNOHANG) == 0 {
            let signal = libc::sigwaitinfo(&Signals::all().0, &mut about);
            // The terminal's signals reach the child by themselves.
            if signal > 0 && about.si_code <= 0 {
                libc::kill(child, signal);
            }
        }
        status
    }
}

/// Ends this process as the one whose wait status is given did.
pub fn end_like(status: c_int) {
    // SAFETY: the process is ending.
    unsafe {
        if libc::WIFSIGNALED(status) {
            let signal = libc::WTERMSIG(status);
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
            drop(Blocked(Signals::none()));
        }
        real::_exit(libc::WEXITSTATUS(status));
    }
}
