//! A forked child cannot use its parent's sockets, and cannot harm them.

use std::io::{self, Read, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process;

use rdmacm::ErrorExt;
use rdmacm::net::Shutdown;

use super::busy::{busy_pair, channels_in_tokios_poller};
use crate::support::*;

/// Gives `value` to a child, which ends with `exit`, and returns the parent's own.
fn in_child<T>(value: T, body: impl FnOnce(T)) -> T {
    // SAFETY: glibc keeps its allocator usable in a child, and the child never returns from here.
    let child = unsafe { libc::fork() };
    if child == 0 {
        process::exit(panic::catch_unwind(AssertUnwindSafe(|| body(value))).is_err().into());
    }
    let mut status = -1;
    // SAFETY: the status outlives the call.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert_eq!(status, 0);
    value
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: io::Result<T>) {
    let error = result.unwrap_err();
    assert_eq!(error.errno(), Some(libc::EBADF));
    assert!(error.to_string().contains("fork"), "{error}");
}

#[test]
fn a_childs_calls_fail_and_its_drops_do_nothing() {
    let (listener, address) = listener();
    let (listener, (client, server)) =
        in_child((listener, pair()), |(listener, (mut client, _))| {
            assert_refused(listener.accept());
            assert_refused(client.write(b"x"));
            assert_refused(client.read(&mut [0]));
            assert_refused(client.shutdown(Shutdown::Both));
            assert_refused(client.set_nonblocking(true));
            assert_refused(client.try_clone());
            assert_eq!(format!("{client:?}"), "Stream");
        });
    round_trip(&client, &server);
    round_trip(&crate::net::Stream::connect(address).unwrap(), &listener.accept().unwrap().0);
}

#[test]
fn a_child_makes_its_own_stream_and_its_exit_delivers() {
    let (listener, address) = listener();
    in_child((), |()| {
        let mut stream = crate::net::Stream::connect(address).unwrap();
        stream.write_all(&payload(50_000)).unwrap();
        std::mem::forget(stream);
    });
    assert_is_payload(&read_all(listener.accept().unwrap().0), 50_000);
}

#[tokio::test]
async fn a_child_leaves_a_busy_stream_in_its_parents_poller() {
    let (client, server, _clock) = busy_pair().await;
    let (mut client, mut server) = in_child((client, server), |(client, server)| {
        assert_refused(client.try_write(b"x"));
        drop(server.into_split());
    });
    assert_eq!(channels_in_tokios_poller(), 2);
    round_trips(&mut client, &mut server, BUSY).await;
}
