//! Facts about the machine, and the limits that it sets this process.

use std::mem::zeroed;

use super::{checked, fd};

/// The limit on locked memory in bytes, if there is one.
pub fn locked_memory_limit() -> Option<libc::rlim_t> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

/// Whether this thread has `CAP_IPC_LOCK`, which lifts that limit.
pub fn may_lock_any_memory() -> bool {
    const VERSION_3: u32 = 0x2008_0522;
    const CAP_IPC_LOCK: u32 = 1 << 14;
    // The version and a process id; then two triples, each beginning with effective capabilities.
    let (mut header, mut sets) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: both have the size that this version has.
    unsafe { libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()) };
    sets[0] & CAP_IPC_LOCK != 0
}

/// The running kernel's major and minor version.
pub fn kernel_version() -> Option<(u32, u32)> {
    // SAFETY: zeroes are a valid name, and `uname` leaves C strings in it.
    let name = unsafe {
        let mut name: libc::utsname = zeroed();
        checked(libc::uname(&mut name)).ok()?;
        name.release.map(|byte| byte as u8)
    };
    let mut numbers = name.split(|byte| !byte.is_ascii_digit()).map(fd::first_number);
    numbers.next()?.zip(numbers.next()?)
}

/// Whether another thread can make progress while this one spins.
pub fn has_other_cpus() -> bool {
    // SAFETY: the size is the set's.
    unsafe {
        let mut cpus = zeroed();
        libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut cpus) != 0
            || libc::CPU_COUNT(&cpus) > 1
    }
}

/// The effective user and group.
pub fn credentials() -> (libc::uid_t, libc::gid_t) {
    // SAFETY: there are no pointers.
    unsafe { (libc::geteuid(), libc::getegid()) }
}
