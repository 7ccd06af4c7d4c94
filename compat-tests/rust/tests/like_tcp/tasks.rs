//! `TcpListener` and `TcpStream` of `tokio::net`.

use std::future::poll_fn;
use std::io::ErrorKind::*;
use std::io::{IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::panic::{self, RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest, ReadBuf};
use tokio::task::{self, JoinSet};
use tokio::time::timeout;

use crate::async_net::tcp::{OwnedReadHalf, OwnedWriteHalf, ReuniteError};
use crate::async_net::{TcpListener, TcpStream};
use crate::support::*;

const _: () = {
    const fn is_like_tokios<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    is_like_tokios::<TcpListener>();
    is_like_tokios::<TcpStream>();
    is_like_tokios::<OwnedReadHalf>();
    is_like_tokios::<OwnedWriteHalf>();
};

async fn read_to_end(mut stream: impl AsyncReadExt + Unpin) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).await.unwrap();
    bytes
}

#[tokio::test]
async fn every_form_of_address_connects_from_a_spawned_task() {
    let (listener, address) = async_listener().await;
    let (ip, port, refused) = (address.ip(), address.port(), closed_port());
    let clients = task::spawn(async move {
        [
            TcpStream::connect(address).await,
            TcpStream::connect(&address.to_string()).await,
            TcpStream::connect(address.to_string().as_str()).await,
            TcpStream::connect((ip, port)).await,
            TcpStream::connect((ip.to_string(), port)).await,
            TcpStream::connect(&[refused, address][..]).await,
        ]
    });
    for client in clients.await.unwrap() {
        let (_, peer) = poll_fn(|cx| listener.poll_accept(cx)).await.unwrap();
        assert_eq!(client.unwrap().local_addr().unwrap(), peer);
    }
}

#[tokio::test]
async fn failures_to_bind_and_connect_have_tokios_kinds() {
    let (_listener, taken) = async_listener().await;
    let none: &[SocketAddr] = &[];
    assert_eq!(kind(TcpListener::bind(taken).await), AddrInUse);
    assert_eq!(kind(TcpListener::bind("198.51.100.1:0").await), AddrNotAvailable);
    assert_eq!(kind(TcpListener::bind(none).await), InvalidInput);
    assert_eq!(kind(TcpStream::connect(closed_port()).await), ConnectionRefused);
    assert_eq!(kind(TcpStream::connect(none).await), InvalidInput);
    assert_eq!(kind(TcpStream::connect("no port").await), InvalidInput);
}

#[tokio::test]
async fn a_dropped_listeners_port_can_be_bound_at_once() {
    let (mut listener, address) = async_listener().await;
    for _ in 0..10 {
        drop(listener);
        listener = TcpListener::bind(address).await.unwrap();
    }
    let mut client = TcpStream::connect(address).await.unwrap();
    round_trips(&mut client, &mut listener.accept().await.unwrap().0, 1).await;
}

#[tokio::test]
async fn readiness_follows_the_bytes_the_room_and_the_end() {
    let (client, mut server) = async_pair().await;
    let both = Interest::READABLE | Interest::WRITABLE;
    let ready = client.ready(both).await.unwrap();
    assert!(ready.is_writable() && !ready.is_read_closed());
    assert_eq!(kind(client.try_read(&mut [0])), WouldBlock);
    assert!(timeout(BRIEF, client.readable()).await.is_err());

    let mut written = 0;
    while let Ok(ready) = timeout(BRIEF, client.ready(both)).await {
        assert!(ready.unwrap().is_writable());
        match client.try_write(&[0; 1 << 16]) {
            Ok(count) => written += count,
            Err(error) => assert_eq!(error.kind(), WouldBlock),
        }
    }
    let mut all = vec![0; written];
    let room = poll_fn(|cx| client.poll_write_ready(cx));
    let (room, read) = tokio::join!(biased; room, server.read_exact(&mut all));
    assert!(room.is_ok() && read.is_ok());

    server.shutdown().await.unwrap();
    poll_fn(|cx| client.poll_read_ready(cx)).await.unwrap();
    assert!(client.ready(Interest::READABLE).await.unwrap().is_read_closed());
    assert_eq!(client.try_read(&mut [0]).unwrap(), 0);
}

#[tokio::test]
async fn a_wait_for_an_error_ends_at_a_reset_and_not_before() {
    let (client, mut server) = async_pair().await;
    server.write_all(b"no error").await.unwrap();
    client.readable().await.unwrap();
    assert!(timeout(BRIEF, client.ready(Interest::ERROR)).await.is_err());
    server.set_zero_linger().unwrap();
    let (ready, ()) = tokio::join!(biased; client.ready(Interest::ERROR), async { drop(server) });
    assert!(ready.unwrap().is_error());
    assert_eq!(client.take_error().unwrap().unwrap().kind(), ConnectionReset);
}

#[tokio::test]
async fn a_wait_for_an_error_outlasts_a_clean_end() {
    let (mut client, server) = async_pair().await;
    client.shutdown().await.unwrap();
    drop(server);
    assert_eq!(read_to_end(&mut client).await, b"");
    assert!(timeout(BRIEF, client.ready(Interest::ERROR)).await.is_err());
}

#[tokio::test]
async fn every_way_to_read_and_write_keeps_the_order() {
    let (mut client, server) = async_pair().await;
    assert!(client.is_write_vectored());
    let bytes = payload(20_010);
    let slices = [IoSlice::new(&bytes[..2]), IoSlice::new(&bytes[2..5])];
    assert_eq!(client.write_vectored(&slices).await.unwrap(), 5);
    let slices = [IoSlice::new(&bytes[5..6]), IoSlice::new(&bytes[6..10])];
    assert_eq!(client.try_write_vectored(&slices).unwrap(), 5);
    client.write_all(&bytes[10..]).await.unwrap();
    client.flush().await.unwrap();

    let mut seen = vec![0; bytes.len()];
    while server.peek(&mut seen).await.unwrap() < bytes.len() {}
    assert!(seen == bytes);
    let mut room = [MaybeUninit::uninit(); 4096];
    let mut room = ReadBuf::uninit(&mut room);
    assert_eq!(poll_fn(|cx| server.poll_peek(cx, &mut room)).await.unwrap(), 4096);
    assert!(room.filled() == &bytes[..4096]);

    let (mut head, mut tail) = ([0; 1], [0; 2]);
    let mut slices = [IoSliceMut::new(&mut head), IoSliceMut::new(&mut tail)];
    assert_eq!(server.try_read_vectored(&mut slices).unwrap(), 3);
    let mut all = Vec::with_capacity(30_000);
    all.extend(head.into_iter().chain(tail));
    assert_eq!(server.try_read_buf(&mut all).unwrap(), bytes.len() - 3);
    assert!(all == bytes);
}

#[tokio::test]
async fn only_a_streams_own_halves_reunite() {
    let (client, server) = async_pair().await;
    let (client_reader, client_writer) = client.into_split();
    let (server_reader, server_writer) = server.into_split();
    let ReuniteError(client_reader, server_writer) =
        client_reader.reunite(server_writer).unwrap_err();
    let mut client = client_writer.reunite(client_reader).unwrap();
    let mut server = server_reader.reunite(server_writer).unwrap();
    round_trips(&mut client, &mut server, 1).await;
}

#[tokio::test]
async fn dropping_a_write_half_ends_writing_and_forgetting_it_does_not() {
    let (client, server) = async_pair().await;
    let (mut client_reader, mut client_writer) = client.into_split();
    let (mut server_reader, mut server_writer) = server.into_split();
    client_writer.write_all(b"question").await.unwrap();
    drop(client_writer);
    assert_eq!(read_to_end(&mut server_reader).await, b"question");

    server_writer.write_u8(7).await.unwrap();
    server_writer.forget();
    assert_eq!(client_reader.read_u8().await.unwrap(), 7);
    assert!(timeout(BRIEF, client_reader.read_u8()).await.is_err());
    drop(server_reader);
    assert_eq!(read_to_end(client_reader).await, b"");
}

#[tokio::test]
async fn a_reset_fails_a_waiting_reader_and_later_writes() {
    let (mut client, server) = async_pair().await;
    server.set_zero_linger().unwrap();
    let (read, ()) = tokio::join!(biased; client.read_u8(), async { drop(server) });
    assert_eq!(kind(read), ConnectionReset);
    assert_eq!(kind(client.write_u8(0).await), BrokenPipe);
    client.shutdown().await.unwrap();
}

#[tokio::test]
async fn sockets_pass_to_and_from_std() {
    let (listener, address) = listener();
    listener.set_nonblocking(true).unwrap();
    let listener = TcpListener::from_std(listener).unwrap();
    let client = crate::net::TcpStream::connect(address).unwrap();
    client.set_nonblocking(true).unwrap();
    let mut client = TcpStream::try_from(client).unwrap();
    let (mut server, _) = listener.accept().await.unwrap();
    round_trips(&mut client, &mut server, BUSY).await;

    assert_eq!(kind(listener.into_std().unwrap().accept()), WouldBlock);
    let (mut client, server) = (client.into_std().unwrap(), server.into_std().unwrap());
    assert_eq!(kind(client.peek(&mut [0])), WouldBlock);
    server.set_nonblocking(false).unwrap();
    client.write_all(b"blocking").unwrap();
    drop(client);
    assert_eq!(read_all(server), b"blocking");
}

#[tokio::test]
async fn two_clones_of_a_stream_share_a_runtime() {
    let (client, server) = pair();
    let convert = |stream: crate::net::TcpStream| {
        stream.set_nonblocking(true).unwrap();
        TcpStream::from_std(stream).unwrap()
    };
    let mut clones = [convert(client.try_clone().unwrap()), convert(client)];
    let mut server = convert(server);
    for turn in 0..BUSY {
        round_trips(&mut clones[turn % 2], &mut server, 2).await;
    }
}

#[tokio::test]
async fn tasks_that_wait_together_each_get_a_client() {
    let (listener, address) = async_listener().await;
    let listener = Arc::new(listener);
    let mut acceptors = JoinSet::new();
    for listener in vec![listener; 4] {
        acceptors.spawn(async move { listener.accept().await.unwrap().0.read_u8().await.unwrap() });
    }
    for serial in 0..4 {
        TcpStream::connect(address).await.unwrap().write_u8(serial).await.unwrap();
    }
    let mut serials = acceptors.join_all().await;
    serials.sort();
    assert_eq!(serials, [0, 1, 2, 3]);
}

#[tokio::test]
async fn tasks_that_wait_to_read_are_all_woken_though_one_is_cancelled() {
    for trips in [0, BUSY] {
        let (mut client, mut server) = async_pair().await;
        round_trips(&mut client, &mut server, trips).await;
        let client = Arc::new(client);
        let mut readers = JoinSet::new();
        for client in vec![client.clone(); 3] {
            readers.spawn(async move { client.peek(&mut [0]).await.unwrap() });
        }
        let cancelled = task::spawn(async move { client.peek(&mut [0]).await });
        task::yield_now().await;
        cancelled.abort();
        assert!(cancelled.await.unwrap_err().is_cancelled());
        server.write_u8(0).await.unwrap();
        assert_eq!(readers.join_all().await, [1; 3]);
    }
}

#[tokio::test]
async fn a_stream_that_is_always_ready_lets_other_tasks_run() {
    let (mut client, mut server) = async_pair().await;
    server.write_all(&[0; 1000]).await.unwrap();
    while client.peek(&mut [0; 1000]).await.unwrap() < 1000 {}
    let other = task::spawn(async {});
    for _ in 0..1000 {
        client.read_u8().await.unwrap();
    }
    assert!(other.is_finished());
}

#[tokio::test]
async fn a_panic_closes_the_tasks_stream_and_no_other() {
    let (mut bystander, mut its_peer) = async_pair().await;
    let (mut client, server) = async_pair().await;
    let task = task::spawn(async move {
        client.write_all(&payload(20_000)).await.unwrap();
        panic::resume_unwind(Box::new("on purpose"));
    });
    assert!(task.await.unwrap_err().is_panic());
    assert_is_payload(&read_to_end(server).await, 20_000);
    round_trips(&mut bystander, &mut its_peer, 1).await;
}

#[test]
fn a_runtime_without_io_is_refused_at_once() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let task = runtime.spawn(TcpListener::bind(any_port()));
    assert!(runtime.block_on(task).unwrap_err().is_panic());
}
