//! The builders' options.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use rdmacm::net::Builder;

use crate::support::*;

#[test]
fn a_receive_buffer_bounds_what_the_peer_can_write() {
    for size in [8 << 10, 512 << 10] {
        let builder = Builder::new().recv_buffer_size(size).send_buffer_size(1 << 20);
        let listener = builder.bind(any_port()).unwrap();
        let mut client = builder.connect(listener.local_addr().unwrap()).unwrap();
        let (server, _) = listener.accept().unwrap();
        for end in [&client, &server] {
            assert_eq!(end.recv_buffer_size().unwrap(), size);
            assert_eq!(end.send_buffer_size().unwrap(), 1 << 20);
        }
        client.set_nonblocking(true).unwrap();
        assert_eq!(client.write(&vec![0; 1 << 20]).unwrap(), size as usize);
    }
}

#[test]
fn extreme_options_are_brought_into_range() {
    let builder = Builder::new().recv_buffer_size(0).send_buffer_size(1).backlog(u32::MAX);
    let listener = builder.keepalive(Duration::MAX).bind(any_port()).unwrap();
    let builder = Builder::new().send_buffer_size(u32::MAX).keepalive(Duration::ZERO);
    let client = builder.connect(listener.local_addr().unwrap()).unwrap();
    let (server, _) = listener.accept().unwrap();
    assert_eq!(server.recv_buffer_size().unwrap(), 4 << 10);
    assert_eq!(server.send_buffer_size().unwrap(), 4 << 10);
    assert_eq!(client.send_buffer_size().unwrap(), 16 << 20);
    round_trip(&client, &server);
}

#[tokio::test]
async fn a_client_has_the_address_and_the_type_of_service_that_it_chose() {
    let local = address_in("COMPAT_CLIENT_ADDR").unwrap_or_else(any_port);
    let builder = rdmacm::tokio::Builder::new().type_of_service(26 << 2);
    let listener = builder.bind(any_port()).await.unwrap();
    let address = listener.local_addr().unwrap();
    let mut client = builder.local_addr(local).connect(address).await.unwrap();
    let (mut server, peer) = listener.accept().await.unwrap();
    assert_eq!(peer.ip(), local.ip());
    assert_eq!([&client, &server].map(|end| end.type_of_service().unwrap()), [26 << 2; 2]);
    round_trips(&mut client, &mut server, 1).await;
}

#[test]
fn a_connect_beyond_the_backlog_times_out() {
    let listener = Builder::new().backlog(0).bind(any_port()).unwrap();
    let address = listener.local_addr().unwrap();
    let first = Builder::new().connect(address).unwrap();
    assert_eq!(kind(Builder::new().connect_timeout(&address, 10 * BRIEF)), ErrorKind::TimedOut);
    round_trip(&first, &listener.accept().unwrap().0);
}
