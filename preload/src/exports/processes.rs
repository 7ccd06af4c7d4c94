//! Calls that we only need to hear of beforehand, and the start of the process.

use std::ffi::{c_int, c_void};

use abi::Errno;
use libc::{pid_t, rlimit64};

use crate::sys::lock::InChild;
use crate::sys::real::{self, Symbol};
use crate::sys::signals::critical;
use crate::sys::{process, tls};
use crate::{access, descriptors, lifecycle};

/// The body of an export that calls `$before` with its first two arguments, and then jumps to the
/// function that this returns. The arguments stay untouched, however many there are.
#[cfg(target_arch = "x86_64")]
macro_rules! detour {
    ($before:path) => {
        std::arch::naked_asm!(
            "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax",
            "sub rsp, 128",
            ".irp n,0,1,2,3,4,5,6,7; movups [rsp + 16 * \\n], xmm\\n; .endr",
            "call {before}",
            "mov r11, rax",
            ".irp n,0,1,2,3,4,5,6,7; movups xmm\\n, [rsp + 16 * \\n]; .endr",
            "add rsp, 128",
            "pop rax; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
            "jmp r11",
            before = sym $before,
        )
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! detour {
    ($before:path) => {
        std::arch::naked_asm!(
            "stp x29, x30, [sp, -208]!",
            "stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]",
            "stp x4, x5, [sp, 48]; stp x6, x7, [sp, 64]",
            "stp q0, q1, [sp, 80]; stp q2, q3, [sp, 112]",
            "stp q4, q5, [sp, 144]; stp q6, q7, [sp, 176]",
            "bl {before}",
            "mov x16, x0",
            "ldp q0, q1, [sp, 80]; ldp q2, q3, [sp, 112]",
            "ldp q4, q5, [sp, 144]; ldp q6, q7, [sp, 176]",
            "ldp x0, x1, [sp, 16]; ldp x2, x3, [sp, 32]",
            "ldp x4, x5, [sp, 48]; ldp x6, x7, [sp, 64]",
            "ldp x29, x30, [sp], 208",
            "br x16",
            before = sym $before,
        )
    };
}

/// Exports each group of names, to run the group's hook before libc's function.
macro_rules! hooks {
    ($($($name:ident)+ => $hook:expr;)*) => {
        $($(mod $name {
            use super::*;

            pub static NEXT: Symbol = Symbol::new(concat!(stringify!($name), "\0"));

            extern "C" fn before(first: c_int, second: c_int) -> *mut c_void {
                let hook: fn(c_int, c_int) = $hook;
                if !descriptors::is_untracked() {
                    Errno::preserving(|| hook(first, second));
                }
                let next = NEXT.next();
                if next.is_null() { missing as *mut c_void } else { next }
            }

            #[unsafe(no_mangle)]
            #[unsafe(naked)]
            pub unsafe extern "C" fn $name() {
                detour!(before)
            }
        })+)*

        fn look_up_hooked() {
            $($($name::NEXT.next();)+)*
        }
    };
}

hooks! {
    execl execle execlp execv execve execvp execvpe execveat fexecve => |_, _| lifecycle::before_exec();
    pthread_exit => |_, _| before_thread_exit();
    daemon => |_, _| lifecycle::before_daemon();
    posix_spawn posix_spawnp pidfd_spawn pidfd_spawnp system popen => |_, _| lifecycle::before_spawn();
    posix_spawn_file_actions_adddup2 => |_, fd| lifecycle::send_away(fd);
    fdopen dprintf vdprintf __dprintf_chk __vdprintf_chk => |fd, _| descriptors::give_to_stdio(fd);
    preadv2 preadv64v2 pwritev2 pwritev64v2 => |fd, _| access::bypass(fd);
    setuid seteuid setreuid setresuid setgid setegid setregid setresgid setgroups initgroups
        => |_, _| lifecycle::before_new_credentials();
}

fn before_thread_exit() {
    if process::is_main_thread() {
        lifecycle::before_main_thread_leaves();
    }
}

extern "C" fn missing() -> c_int {
    Errno::ENOSYS.set();
    -1
}

exports!(
    fn _Fork() -> c_int {
        fork_by(|| real::_Fork())
    }

    fn prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int {
        if option == libc::PR_SET_SECCOMP && (a == libc::SECCOMP_MODE_STRICT as usize || b != 0) {
            lifecycle::before_sandbox();
        }
        real::prctl(option, a, b, c, d)
    }

    fn setrlimit(resource: c_int, limit: *const rlimit64) -> c_int {
        before_limit(0, resource, limit.as_ref());
        real::setrlimit(resource, limit)
    }

    fn setrlimit64(resource: c_int, limit: *const rlimit64) -> c_int {
        setrlimit(resource, limit)
    }

    fn prlimit(pid: pid_t, resource: c_int, limit: *const rlimit64, old: *mut rlimit64) -> c_int {
        before_limit(pid, resource, limit.as_ref());
        real::prlimit(pid, resource, limit, old)
    }

    fn prlimit64(pid: pid_t, resource: c_int, limit: *const rlimit64, old: *mut rlimit64) -> c_int {
        prlimit(pid, resource, limit, old)
    }
);

fn before_limit(pid: pid_t, resource: c_int, limit: Option<&rlimit64>) {
    if pid == 0
        && resource == libc::RLIMIT_NPROC as c_int
        && limit.is_some_and(|it| it.rlim_cur <= 1)
    {
        lifecycle::before_forbidding_threads();
    }
}

/// For the ways to fork that run no handlers.
pub(super) fn fork_by(fork: impl FnOnce() -> c_int) -> c_int {
    lifecycle::before_fork();
    let child = fork();
    if child == 0 {
        // SAFETY: this is the child.
        unsafe {
            os::fork::enter_child();
            in_child();
        }
    }
    child
}

unsafe extern "C" fn in_child() {
    // SAFETY: a thread holds our locks only while it is in none of the program's calls or handlers.
    critical(|_| lifecycle::after_fork(&unsafe { InChild::new() }));
}

/// Constructors that run before this one look up what they call.
extern "C" fn start() {
    Errno::preserving(|| {
        tls::require_static();
        real::look_up_all();
        look_up_hooked();
        super::exit::register();
        // So a fork takes its lock last, after `before_fork` has had the connections' locks.
        os::fork::watch();
        process::on_fork(lifecycle::before_fork, in_child);
        lifecycle::start();
    });
}

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;
