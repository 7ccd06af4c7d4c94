//! Calls that we only need to hear of beforehand, and the start of the process and its threads.

use std::ffi::{c_int, c_void};

use crate::os::symbols::{self, Symbol, ThreadBody, real};
use crate::os::{process, quietly, threads};
use crate::{ending, sharing, state};
use abi::Errno;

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
                quietly(|| hook(first, second));
                let next = NEXT.next();
                if next.is_null() { missing as *mut c_void } else { next }
            }

            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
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
    execl execle execlp execv execve execvp execvpe execveat fexecve => |_, _| ending::before_exec();
    pthread_exit => |_, _| ending::before_thread_exit();
    daemon => |_, _| ending::before_daemon();
    posix_spawn posix_spawnp system popen => |_, _| sharing::before_new_program();
    posix_spawn_file_actions_adddup2 => |_, fd| sharing::send_away(fd);
    fdopen dprintf vdprintf __dprintf_chk __vdprintf_chk preadv2 preadv64v2 pwritev2 pwritev64v2
        => |fd, _| sharing::hand_over(fd);
    setuid seteuid setreuid setresuid setgid setegid setregid setresgid setgroups initgroups
        => |_, _| ending::before_new_credentials();
}

extern "C" fn missing() -> c_int {
    Errno::ENOSYS.set();
    -1
}

exports!(
    fn pthread_create(
        thread: *mut libc::pthread_t,
        attributes: *const libc::pthread_attr_t,
        body: Option<ThreadBody>,
        argument: *mut c_void,
    ) -> c_int {
        match body.filter(|&body| symbols::is_librdmacms(body as usize)) {
            Some(body) => threads::create(thread, attributes, body, argument),
            None => real::pthread_create(thread, attributes, body, argument),
        }
    }
);

/// Looking a function up is not safe in a signal handler, so all are looked up now. Constructors
/// that run before this one look up what they call.
extern "C" fn start() {
    real::look_up_all();
    super::descriptors::SYSCALL.next();
    look_up_hooked();
    super::exit::register();
    process::on_fork(Some(state::count_fork), None, None);
}

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;
