//! Cancellation, drops and many connections, each on both kinds of tokio's runtime.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Builder;
use tokio::task::{self, JoinSet};
use tokio::time::sleep;

use crate::async_net::{TcpListener, TcpStream};
use crate::support::*;

fn on_each_runtime<F: Future<Output = ()> + Send + 'static>(test: impl Fn() -> F) {
    for builder in
        [&mut Builder::new_current_thread(), Builder::new_multi_thread().worker_threads(3)]
    {
        let runtime = builder.enable_all().build().unwrap();
        runtime.block_on(runtime.spawn(test())).unwrap();
    }
}

/// Polls the future once, and drops it.
async fn poll_once<F: Future>(future: F) -> Poll<F::Output> {
    let mut future = pin!(future);
    poll_fn(|cx| Poll::Ready(future.as_mut().poll(cx))).await
}

async fn serve_echoes(listener: TcpListener) {
    loop {
        let (mut stream, _) = listener.accept().await.unwrap();
        task::spawn(async move {
            let (mut reader, mut writer) = stream.split();
            io::copy(&mut reader, &mut writer).await
        });
    }
}

/// The two directions are in different tasks.
async fn expect_echo(stream: TcpStream, length: usize) {
    let (mut reader, mut writer) = stream.into_split();
    let writer = task::spawn(async move { writer.write_all(&payload(length)).await });
    let mut echo = Vec::new();
    reader.read_to_end(&mut echo).await.unwrap();
    assert_is_payload(&echo, length);
    writer.await.unwrap().unwrap();
}

#[test]
fn a_large_echo_flows_in_both_directions() {
    on_each_runtime(|| async {
        let (listener, address) = async_listener().await;
        task::spawn(serve_echoes(listener));
        expect_echo(TcpStream::connect(address).await.unwrap(), 2 << 20).await;
    });
}

#[test]
fn many_clients_are_served_at_once() {
    on_each_runtime(|| async {
        let (listener, address) = async_listener().await;
        task::spawn(serve_echoes(listener));
        let mut clients = JoinSet::new();
        for serial in 0..50 {
            clients.spawn(async move {
                expect_echo(TcpStream::connect(address).await.unwrap(), serial * 100).await;
            });
        }
        clients.join_all().await;
    });
}

#[test]
fn a_stream_goes_on_through_bursts_and_pauses() {
    on_each_runtime(|| async {
        let (mut client, mut server) = async_pair().await;
        for pause in [1, 10, 20, 40, 80] {
            round_trips(&mut client, &mut server, BUSY).await;
            let late = async {
                sleep(Duration::from_millis(pause)).await;
                server.write_u64(pause).await.unwrap();
            };
            assert_eq!(tokio::join!(client.read_u64(), late).0.unwrap(), pause);
        }
    });
}

#[test]
fn reads_and_writes_that_lose_a_select_move_no_bytes() {
    const LENGTH: usize = 1 << 20;
    on_each_runtime(|| async {
        let (mut client, mut server) = async_pair().await;
        let writer = task::spawn(async move {
            let bytes = payload(LENGTH);
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                tokio::select! {
                    count = client.write(&rest[..rest.len().min(50_000)]) => rest = &rest[count.unwrap()..],
                    () = task::yield_now() => {}
                }
            }
        });
        let mut received = Vec::new();
        loop {
            tokio::select! {
                count = server.read_buf(&mut received) => if count.unwrap() == 0 { break },
                () = task::yield_now() => {}
            }
        }
        assert_is_payload(&received, LENGTH);
        writer.await.unwrap();
    });
}

#[test]
fn accepts_that_lose_a_select_lose_no_client() {
    on_each_runtime(|| async {
        let (listener, address) = async_listener().await;
        task::spawn(async move {
            for serial in 0..5 {
                TcpStream::connect(address).await.unwrap().write_u8(serial).await.unwrap();
            }
        });
        let mut serials = Vec::new();
        while serials.len() < 5 {
            tokio::select! {
                client = listener.accept() => serials.push(client.unwrap().0.read_u8().await.unwrap()),
                () = sleep(Duration::from_millis(1)) => {}
            }
        }
        serials.sort();
        assert_eq!(serials, [0, 1, 2, 3, 4]);
    });
}

#[test]
fn connects_that_are_given_up_at_any_step_leave_the_listener_working() {
    on_each_runtime(|| async {
        let (listener, address) = async_listener().await;
        task::spawn(serve_echoes(listener));
        drop(poll_once(TcpStream::connect(address)).await);
        for patience in [0, 1, 2, 3, 5, 8, 12, 20].map(Duration::from_millis) {
            drop(tokio::time::timeout(patience, TcpStream::connect(address)).await);
        }
        expect_echo(TcpStream::connect(address).await.unwrap(), 100).await;
    });
}

#[test]
fn a_slow_reader_gets_all_that_was_written_before_a_drop() {
    on_each_runtime(|| async {
        let (mut client, mut server) = async_pair().await;
        let bytes = payload(256 << 10);
        let mut written = 0;
        client.writable().await.unwrap();
        while written < bytes.len()
            && let Poll::Ready(count) = poll_once(client.write(&bytes[written..])).await
        {
            written += count.unwrap();
        }
        drop(client);
        let (mut received, mut piece) = (Vec::new(), vec![0; 20_000]);
        while let count @ 1.. = server.read(&mut piece).await.unwrap() {
            received.extend(&piece[..count]);
            sleep(Duration::from_millis(5)).await;
        }
        assert!(written > 0);
        assert_is_payload(&received, written);
    });
}

#[test]
fn aborting_busy_tasks_ends_their_peers() {
    on_each_runtime(|| async {
        let (mut victims, mut peers) = (JoinSet::new(), JoinSet::new());
        let (busy, mut all_busy) = tokio::sync::mpsc::channel::<()>(1);
        for _ in 0..4 {
            let (mut client, mut server) = async_pair().await;
            let busy = busy.clone();
            victims.spawn(async move {
                let (mut reader, mut writer) = server.split();
                io::copy(&mut reader, &mut writer).await
            });
            peers.spawn(async move {
                let (mut busy, mut message) = (Some(busy), [0; 64]);
                let mut trips = 0;
                while client.write_all(&message).await.is_ok()
                    && client.read_exact(&mut message).await.is_ok()
                {
                    trips += 1;
                    busy.take_if(|_| trips == BUSY);
                }
                trips
            });
        }
        drop(busy);
        all_busy.recv().await;
        victims.shutdown().await;
        assert!(peers.join_all().await.iter().all(|&trips| trips >= BUSY));
    });
}

#[test]
fn dropping_a_runtime_closes_the_streams_of_its_tasks() {
    let (listener, address) = listener();
    let runtime = Builder::new_multi_thread().enable_all().build().unwrap();
    runtime.spawn(async move {
        let mut stream = TcpStream::connect(address).await.unwrap();
        let (mut reader, mut writer) = stream.split();
        io::copy(&mut reader, &mut writer).await
    });
    let (mut server, _) = listener.accept().unwrap();
    for _ in 0..BUSY {
        std::io::Write::write_all(&mut server, b"x").unwrap();
        std::io::Read::read_exact(&mut server, &mut [0]).unwrap();
    }
    drop(runtime);
    assert_eq!(read_all(server), b"");
}
