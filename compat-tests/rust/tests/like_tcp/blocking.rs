//! `TcpListener` and `TcpStream` of `std::net`.

use std::io::ErrorKind::*;
use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::panic::{self, RefUnwindSafe, UnwindSafe};
use std::thread;
use std::time::{Duration, Instant};

use crate::net::{Incoming, Shutdown, SocketAddr, TcpListener, TcpStream};
use crate::support::*;

const _: () = {
    const fn is_like_stds<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    is_like_stds::<TcpListener>();
    is_like_stds::<TcpStream>();
    is_like_stds::<Incoming<'_>>();
};

#[test]
fn both_ends_agree_on_the_addresses() {
    for local in [Some(any_port()), address_in("COMPAT_SERVER_ADDR6")].into_iter().flatten() {
        let listener = TcpListener::bind(local).unwrap();
        let address = listener.local_addr().unwrap();
        assert!(address.ip() == local.ip() && address.port() != 0);
        let client = TcpStream::connect(address.to_string()).unwrap();
        let (server, peer) = listener.accept().unwrap();
        assert_eq!([client.peer_addr().unwrap(), server.local_addr().unwrap()], [address; 2]);
        assert_eq!([client.local_addr().unwrap(), server.peer_addr().unwrap()], [peer; 2]);
        assert!(format!("{listener:?}").contains(&format!("Listener {{ addr: {address}")));
        assert!(format!("{server:?}").contains(&format!("{{ addr: {address}, peer: {peer}")));
    }
}

#[test]
fn a_wildcard_listener_is_reached_by_an_address() {
    let listener = TcpListener::bind("0.0.0.0:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let client = TcpStream::connect((any_port().ip(), port)).unwrap();
    round_trip(&client, &listener.incoming().next().unwrap().unwrap());
}

#[test]
fn each_address_is_tried_in_turn() {
    let (listener, taken) = listener();
    let second = TcpListener::bind(&[taken, any_port()][..]).unwrap();
    assert_ne!(second.local_addr().unwrap(), taken);
    let client = TcpStream::connect(&[closed_port(), taken][..]).unwrap();
    round_trip(&client, &listener.accept().unwrap().0);
}

#[test]
fn failures_to_bind_and_connect_have_stds_kinds() {
    let (_listener, taken) = listener();
    let none: &[SocketAddr] = &[];
    assert_eq!(kind(TcpListener::bind(taken)), AddrInUse);
    assert_eq!(kind(TcpListener::bind("198.51.100.1:0")), AddrNotAvailable);
    assert_eq!(kind(TcpListener::bind(none)), InvalidInput);
    assert_eq!(kind(TcpStream::connect(closed_port())), ConnectionRefused);
    assert_eq!(kind(TcpStream::connect(none)), InvalidInput);
    assert_eq!(kind(TcpStream::connect("no port")), InvalidInput);
    assert_eq!(kind(TcpStream::connect_timeout(&taken, Duration::ZERO)), InvalidInput);
    assert_eq!(kind(TcpStream::connect_timeout(&closed_port(), Duration::MAX)), ConnectionRefused);
}

#[test]
fn a_stream_from_connect_timeout_is_blocking() {
    let (listener, address) = listener();
    let client = TcpStream::connect_timeout(&address, Duration::from_secs(600)).unwrap();
    let (mut server, _) = listener.accept().unwrap();
    assert_eq!(client.write_timeout().unwrap(), None);
    thread::spawn(move || {
        thread::sleep(BRIEF);
        server.write_all(b"late").unwrap();
    });
    assert_eq!(read_all(client), b"late");
}

#[test]
fn a_port_can_be_bound_again_while_its_connection_lives() {
    let (listener, address) = listener();
    let client = TcpStream::connect(address).unwrap();
    let (server, _) = listener.accept().unwrap();
    drop(listener);
    let listener = TcpListener::bind(address).unwrap();
    round_trip(&client, &server);
    round_trip(&TcpStream::connect(address).unwrap(), &listener.accept().unwrap().0);
}

#[test]
fn a_clone_keeps_the_socket_open_and_shares_its_options() {
    let (listener, address) = listener();
    let clone = listener.try_clone().unwrap();
    drop(listener);
    let client = TcpStream::connect(address).unwrap();
    let (server, _) = clone.accept().unwrap();
    let clone = client.try_clone().unwrap();
    client.set_nodelay(true).unwrap();
    drop(client);
    assert!(clone.nodelay().unwrap());
    round_trip(&clone, &server);
    drop(clone);
    assert_eq!(read_all(server), b"");
}

#[test]
fn options_read_back() {
    let (listener, address) = listener();
    let stream = TcpStream::connect(address).unwrap();
    assert!(!stream.nodelay().unwrap());
    stream.set_ttl(7).unwrap();
    listener.set_ttl(9).unwrap();
    assert_eq!((stream.ttl().unwrap(), listener.ttl().unwrap()), (7, 9));
    assert_eq!(kind(stream.set_ttl(256)), InvalidInput);
    assert!(stream.take_error().unwrap().is_none() && listener.take_error().unwrap().is_none());

    assert_eq!(kind(stream.set_read_timeout(Some(Duration::ZERO))), InvalidInput);
    assert_eq!(kind(stream.set_write_timeout(Some(Duration::ZERO))), InvalidInput);
    stream.set_read_timeout(Some(Duration::from_millis(1500))).unwrap();
    assert_eq!(stream.read_timeout().unwrap(), Some(Duration::from_millis(1500)));
    assert_eq!(stream.write_timeout().unwrap(), None);
    stream.set_write_timeout(Some(Duration::from_nanos(1))).unwrap();
    assert!(stream.write_timeout().unwrap().is_some());
    stream.set_write_timeout(Some(Duration::MAX)).unwrap();
    stream.set_read_timeout(None).unwrap();
    assert_eq!(stream.read_timeout().unwrap(), None);
}

#[test]
fn a_time_out_is_would_block_and_leaves_the_stream_usable() {
    let (mut client, server) = pair();
    client.set_read_timeout(Some(BRIEF)).unwrap();
    let start = Instant::now();
    assert_eq!(kind(client.read(&mut [0])), WouldBlock);
    // The kernel counts whole ticks.
    assert!(start.elapsed() >= BRIEF / 2);
    assert_eq!(kind(client.peek(&mut [0])), WouldBlock);
    client.set_read_timeout(None).unwrap();
    round_trip(&client, &server);

    client.set_write_timeout(Some(BRIEF)).unwrap();
    assert_eq!(kind(client.write_all(&vec![0; FLOOD])), WouldBlock);
}

#[test]
fn non_blocking_calls_say_would_block() {
    let (listener, address) = listener();
    listener.set_nonblocking(true).unwrap();
    assert_eq!(kind(listener.accept()), WouldBlock);
    let mut client = TcpStream::connect(address).unwrap();
    listener.set_nonblocking(false).unwrap();
    let (server, _) = listener.accept().unwrap();
    client.set_nonblocking(true).unwrap();
    assert_eq!(kind(client.read(&mut [0])), WouldBlock);
    client.set_nonblocking(false).unwrap();
    round_trip(&client, &server);
    client.set_nonblocking(true).unwrap();
    assert_eq!(kind(client.write_all(&vec![0; FLOOD])), WouldBlock);
}

#[test]
fn peeked_and_vectored_bytes_keep_their_order() {
    let (mut client, mut server) = pair();
    let slices = [IoSlice::new(b"ab"), IoSlice::new(b""), IoSlice::new(b"cde")];
    assert_eq!(client.write_vectored(&slices).unwrap(), 5);
    assert_eq!(client.write(&[]).unwrap(), 0);
    assert_eq!(client.write_vectored(&[]).unwrap(), 0);
    client.flush().unwrap();
    let mut seen = [0; 5];
    while server.peek(&mut seen).unwrap() < 5 {}
    assert_eq!(&seen, b"abcde");
    assert_eq!(server.read(&mut []).unwrap(), 0);
    let (mut head, mut tail) = ([0; 1], [0; 8]);
    let mut slices = [IoSliceMut::new(&mut head), IoSliceMut::new(&mut tail)];
    assert_eq!(server.read_vectored(&mut slices).unwrap(), 5);
    assert_eq!((&head, &tail[..4]), (b"a", &b"bcde"[..]));
}

#[test]
fn a_shutdown_ends_one_direction() {
    let (mut client, mut server) = pair();
    client.write_all(b"question").unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!(kind(client.write(b"more")), BrokenPipe);
    assert_eq!(read_all(&server), b"question");
    server.write_all(b"answer").unwrap();
    drop(server);
    assert_eq!(read_all(&client), b"answer");
    assert_eq!(kind(client.shutdown(Shutdown::Both)), NotConnected);
}

#[test]
fn a_shutdown_releases_threads_that_wait() {
    let (client, _server) = pair();
    thread::scope(|scope| {
        let reader = scope.spawn(|| (&client).read(&mut [0]));
        let writer = scope.spawn(|| (&client).write_all(&vec![0; FLOOD]));
        thread::sleep(BRIEF);
        client.shutdown(Shutdown::Both).unwrap();
        assert_eq!(reader.join().unwrap().unwrap(), 0);
        assert_eq!(kind(writer.join().unwrap()), BrokenPipe);
    });
}

#[test]
fn a_drop_with_unread_bytes_resets_the_peer() {
    let (mut client, server) = pair();
    client.write_all(b"unread").unwrap();
    server.peek(&mut [0]).unwrap();
    drop(server);
    assert_eq!(kind(client.read(&mut [0])), ConnectionReset);
    assert_eq!(kind(client.write(b"more")), BrokenPipe);
}

#[test]
fn a_dropped_listener_resets_the_clients_that_it_did_not_accept() {
    let (listener, address) = listener();
    let mut client = TcpStream::connect(address).unwrap();
    drop(listener);
    assert_eq!(kind(client.read(&mut [0])), ConnectionReset);
}

#[test]
fn two_threads_use_one_stream_in_both_directions() {
    const LENGTH: usize = 1 << 20;
    let (client, server) = pair();
    thread::scope(|scope| {
        scope.spawn(move || std::io::copy(&mut &server, &mut &server).unwrap());
        scope.spawn(|| {
            (&client).write_all(&payload(LENGTH)).unwrap();
            client.shutdown(Shutdown::Write).unwrap();
        });
        assert_is_payload(&read_all(&client), LENGTH);
    });
}

#[test]
fn a_panic_closes_the_threads_stream_and_no_other() {
    let (bystander, its_peer) = pair();
    let (mut client, server) = pair();
    let thread = thread::spawn(move || {
        client.write_all(&payload(20_000)).unwrap();
        panic::resume_unwind(Box::new("on purpose"));
    });
    assert!(thread.join().is_err());
    assert_is_payload(&read_all(server), 20_000);
    round_trip(&bystander, &its_peer);
}
