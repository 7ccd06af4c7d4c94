//! Exit and signals. Each test runs itself again as the child.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::thread::JoinHandleExt;
use std::{mem, process, ptr, thread};

use tokio::io::AsyncWriteExt;

use crate::support::*;
use crate::{async_net, net};

const LENGTH: usize = 1 << 20;

/// `child` sends the payload to the address, and its process ends straight after.
fn expect_payload_from(child: impl FnOnce(String)) {
    if let Some(address) = from_parent() {
        return child(address);
    }
    let (listener, address) = listener();
    let mut child = spawn_child(address);
    assert_is_payload(&read_all(listener.accept().unwrap().0), LENGTH);
    assert!(child.wait().unwrap().success());
}

fn send_payload(address: String) -> net::TcpStream {
    let mut stream = net::TcpStream::connect(address).unwrap();
    stream.write_all(&payload(LENGTH)).unwrap();
    stream
}

#[test]
fn bytes_arrive_when_main_returns_with_the_stream_open() {
    expect_payload_from(|address| mem::forget(send_payload(address)));
}

#[test]
fn bytes_arrive_after_process_exit() {
    expect_payload_from(|address| {
        let _stream = send_payload(address);
        process::exit(0)
    });
}

#[test]
fn bytes_arrive_when_a_drop_is_followed_by_an_immediate_exit() {
    expect_payload_from(|address| {
        drop(send_payload(address));
        // SAFETY: there are no pointers.
        unsafe { libc::_exit(0) }
    });
}

#[test]
fn bytes_arrive_when_a_task_and_its_runtime_end_with_main() {
    expect_payload_from(|address| {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let mut stream = async_net::TcpStream::connect(address).await.unwrap();
            stream.write_all(&payload(LENGTH)).await.unwrap();
        });
    });
}

#[test]
fn a_killed_peer_ends_a_read() {
    if let Some(address) = from_parent() {
        let _stream = net::TcpStream::connect(address).unwrap();
        loop {
            thread::park();
        }
    }
    let (listener, address) = listener();
    let mut child = spawn_child(address);
    let (mut stream, _) = listener.accept().unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    // The kernel ends a dead process's stream cleanly, where we cannot know that nothing is lost.
    let outcome = stream.read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(outcome, Ok(0) | Err(ErrorKind::ConnectionReset)), "{outcome:?}");
}

#[test]
fn a_write_to_a_closed_stream_raises_no_sigpipe() {
    if from_parent().is_none() {
        return assert!(spawn_child("").wait().unwrap().success());
    }
    // SAFETY: there are no pointers. Rust programs start with the signal ignored.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let (mut client, server) = pair();
    drop(server);
    assert!(client.write_all(&vec![0; FLOOD]).is_err());
    assert_eq!(kind(client.write(b"x")), ErrorKind::BrokenPipe);
}

#[test]
fn a_signal_interrupts_a_read_but_not_an_accept() {
    extern "C" fn ignore(_: libc::c_int) {}
    // SAFETY: the action is valid, and its handler does nothing.
    unsafe {
        let action =
            libc::sigaction { sa_sigaction: ignore as *const () as usize, ..mem::zeroed() };
        libc::sigaction(libc::SIGUSR1, &action, ptr::null_mut());
    }
    let (listener, address) = listener();
    let thread = thread::spawn(move || kind(listener.accept().unwrap().0.read(&mut [0])));
    let interrupt = || {
        thread::sleep(BRIEF);
        // SAFETY: the thread has not been joined.
        unsafe { libc::pthread_kill(thread.as_pthread_t(), libc::SIGUSR1) };
    };
    for _ in 0..3 {
        interrupt();
    }
    let _client = net::TcpStream::connect(address).unwrap();
    while !thread.is_finished() {
        interrupt();
    }
    assert_eq!(thread.join().unwrap(), ErrorKind::Interrupted);
}
