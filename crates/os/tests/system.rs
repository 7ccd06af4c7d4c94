//! What needs the real kernel and libc.

#![cfg(test)]
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::{Read, pipe};
use std::os::fd::AsRawFd;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Instant;

use zerocopy::FromBytes;

use abi::Errno;
use abi::ucma::*;
use proto::ucma::Command;
use rdmacm_os::cancel;
use rdmacm_os::fork::{self, PerProcess};
use rdmacm_os::net::Socket;
use rdmacm_os::pages::Pages;
use rdmacm_os::sync::Notifier;
use rdmacm_os::ucma::Call;

/// The code of the command that the kernel would get.
fn code(call: Call<'_>) -> u32 {
    let (mut reader, writer) = pipe().unwrap();
    call.submit(writer.as_raw_fd()).unwrap();
    let mut header = [0; size_of::<ucma_abi_cmd_hdr>()];
    reader.read_exact(&mut header).unwrap();
    ucma_abi_cmd_hdr::read_from_bytes(&header).unwrap().cmd
}

#[test]
fn the_kernel_is_sent_to_no_memory_but_the_reply() {
    assert_eq!(code(Call::new(&ucma_abi_listen::blank())), UCMA_CMD_LISTEN);
    let create = ucma_abi_create_id::blank;
    assert_eq!(code(Call::with_reply(&mut create(), &mut 0_u32)), UCMA_CMD_CREATE_ID);

    let refused = [
        code(Call::new(&ucma_abi_create_id { response: 4096, out: 4, ..create() })),
        code(Call::new(&ucma_abi_listen { cmd: UCMA_CMD_GET_EVENT, ..Command::blank() })),
        // A query has its address where this command has its `uid`.
        code(Call::with_reply(&mut ucma_abi_create_id { cmd: UCMA_CMD_QUERY, ..create() }, &mut 0)),
        code(Call::with_reply(&mut ucma_abi_migrate_id::blank(), &mut 0_u8)),
    ];
    assert_eq!(refused, [u32::MAX; 4]);
}

#[test]
fn an_option_whose_length_is_not_in_bytes_is_refused() {
    let socket = Socket::open(libc::AF_INET, libc::SOCK_DGRAM, 0).unwrap();
    let option = |name| socket.option(libc::SOL_SOCKET, name, &mut [0; 4]);
    assert_eq!(option(libc::SO_TYPE), Ok(4));
    assert_eq!(option(libc::SO_GET_FILTER), Err(Errno::ENOPROTOOPT));
}

#[test]
fn pages_that_are_given_back_are_reused_and_zeroed() {
    let mut first = Pages::any(8192).unwrap();
    let address = first.address();
    first.write(8191, &[7]);
    first.give_back();
    let second = Pages::zeroed(8192).unwrap();
    assert_eq!((first.length(), second.address(), second.load::<u8>(8191)), (0, address, 0));
}

#[test]
fn a_notifier_sleeps_only_without_a_notification() {
    let notifier = Notifier::default();
    let ticket = notifier.listen();
    assert_eq!(notifier.wait(ticket, Some(Instant::now())), Err(Errno::ETIMEDOUT));
    notifier.notify();
    assert_eq!(notifier.wait(ticket, None), Ok(()));
}

#[test]
fn a_panic_leaves_cancellation_enabled() {
    unsafe extern "C" {
        fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
    }
    assert!(catch_unwind(|| cancel::with_cancel_disabled(|| panic!())).is_err());
    let mut state = -1;
    // SAFETY: `state` is writable.
    unsafe { pthread_setcancelstate(0, &mut state) };
    assert_eq!(state, 0);
}

#[test]
fn a_handler_that_forks_waits_until_fork_is_unblocked() {
    static STATUS: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn fork_and_wait(_: c_int) {
        // SAFETY: a handler may make these calls.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(0),
                child => libc::waitpid(child, STATUS.as_ptr(), 0),
            };
        }
    }
    // SAFETY: no other test uses the signal, or the timer that ends a deadlock.
    unsafe {
        libc::signal(libc::SIGUSR1, fork_and_wait as *const () as libc::sighandler_t);
        libc::alarm(60);
        fork::with_fork_blocked(|| libc::raise(libc::SIGUSR1));
        libc::alarm(0);
    }
    assert_eq!(STATUS.load(Ordering::Relaxed), 0);
}

#[test]
fn a_child_starts_afresh_even_after_a_panic_with_fork_blocked() {
    static NUMBER: PerProcess<u32> = PerProcess::new();
    assert_eq!(NUMBER.get_or_make(|| Ok(1)), Ok(&1));
    assert!(catch_unwind(|| fork::with_fork_blocked(|| panic!())).is_err());
    let mut status = -1;
    // SAFETY: the child only allocates, which glibc allows, and exits.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let is_fresh = NUMBER.get_or_make(|| Ok(2)) == Ok(&2) && NUMBER.inherited().eq([&1]);
            libc::_exit((!is_fresh).into());
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!((status, NUMBER.existing()), (0, Some(&1)));
}
