//! Addresses, connected pairs, payloads and child processes.

use std::fmt::Debug;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{async_net, net};

/// For a wait that is meant to run out.
pub const BRIEF: Duration = Duration::from_millis(30);
/// More than any socket's buffers hold.
pub const FLOOD: usize = 64 << 20;
/// So many round trips make a connection busy, which changes who listens for its completions.
pub const BUSY: usize = 100;

/// The address in one of the harness's settings, with any port.
pub fn address_in(setting: &str) -> Option<SocketAddr> {
    Some((env::var(setting).ok()?.parse::<IpAddr>().unwrap(), 0).into())
}

pub fn any_port() -> SocketAddr {
    address_in("COMPAT_SERVER_ADDR").expect("the compatibility suite runs these tests")
}

pub fn listener() -> (net::TcpListener, SocketAddr) {
    let listener = net::TcpListener::bind(any_port()).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// An address at which nothing listens.
pub fn closed_port() -> SocketAddr {
    listener().1
}

/// The client's end and the server's.
pub fn pair() -> (net::TcpStream, net::TcpStream) {
    let (listener, address) = listener();
    (net::TcpStream::connect(address).unwrap(), listener.accept().unwrap().0)
}

pub async fn async_listener() -> (async_net::TcpListener, SocketAddr) {
    let listener = async_net::TcpListener::bind(any_port()).await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

pub async fn async_pair() -> (async_net::TcpStream, async_net::TcpStream) {
    let (listener, address) = async_listener().await;
    (async_net::TcpStream::connect(address).await.unwrap(), listener.accept().await.unwrap().0)
}

pub fn round_trip(mut one: &net::TcpStream, mut other: &net::TcpStream) {
    let mut byte = [0];
    one.write_all(b"?").unwrap();
    other.read_exact(&mut byte).unwrap();
    assert_eq!(&byte, b"?");
    other.write_all(b"!").unwrap();
    one.read_exact(&mut byte).unwrap();
    assert_eq!(&byte, b"!");
}

/// Each end is already waiting when its byte is sent.
pub async fn round_trips(
    one: &mut async_net::TcpStream,
    other: &mut async_net::TcpStream,
    count: usize,
) {
    for serial in (0..count).map(|serial| serial as u8) {
        let echo = async {
            let byte = other.read_u8().await.unwrap();
            other.write_u8(byte).await.unwrap();
        };
        let ask = async {
            one.write_u8(serial).await.unwrap();
            one.read_u8().await.unwrap()
        };
        assert_eq!(tokio::join!(biased; echo, ask).1, serial);
    }
}

/// Bytes in which a loss, a repeat or a swap shows.
pub fn payload(length: usize) -> Vec<u8> {
    // A prime, so that it never lines up with a buffer.
    const PERIOD: usize = 10_007;
    let scramble = |at: usize| ((at as u32).wrapping_mul(0x9E37_79B1) >> 24) as u8;
    let period: Vec<_> = (0..length.min(PERIOD)).map(scramble).collect();
    let mut bytes = period.repeat(length.div_ceil(PERIOD));
    bytes.truncate(length);
    bytes
}

#[track_caller]
pub fn assert_is_payload(bytes: &[u8], length: usize) {
    assert_eq!(bytes.len(), length);
    assert!(bytes == payload(length), "the bytes differ");
}

pub fn read_all(mut stream: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

#[track_caller]
pub fn kind<T: Debug>(result: io::Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

/// Runs the calling test again in a new process, in which [`from_parent`] gives `message`.
pub fn spawn_child(message: impl ToString) -> Child {
    Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env("FROM_PARENT", message.to_string())
        .stdout(Stdio::null())
        .spawn()
        .unwrap()
}

pub fn from_parent() -> Option<String> {
    env::var("FROM_PARENT").ok()
}
