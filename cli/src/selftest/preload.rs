//! The check of the preload, which this process runs under.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::facts::Transport;
use super::outcome::begin_step;
use crate::pattern::pattern;

/// The host's file is not to keep this connection on TCP.
pub const SETTINGS: [(&str, &str); 2] = [("RS_RDMA", "auto"), ("RS_PEERS", "0.0.0.0/0,[::]/0")];

/// Of `tcpi_bytes_received` in `struct tcp_info`, in words of 8 bytes.
const BYTES_RECEIVED_AT: usize = 16;

pub fn obstacle(transport: Transport, _: IpAddr) -> Option<&'static str> {
    (transport == Transport::Iwarp).then_some("on iWARP connections stay on TCP")
}

fn received_by_tcp(stream: &TcpStream) -> io::Result<u64> {
    let mut info = [0u64; BYTES_RECEIVED_AT + 1];
    let (place, mut size) = (info.as_mut_ptr().cast(), size_of_val(&info) as libc::socklen_t);
    // SAFETY: the size is the buffer's.
    let code = unsafe {
        libc::getsockopt(stream.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, place, &mut size)
    };
    if code == 0 { Ok(info[BYTES_RECEIVED_AT]) } else { Err(io::Error::last_os_error()) }
}

/// Returns whether the echo went past TCP.
fn round_trip(mut stream: &TcpStream, message: &[u8]) -> Result<bool> {
    let (before, mut echo) = (received_by_tcp(stream)?, vec![0; message.len()]);
    stream.write_all(message).context("send")?;
    stream.read_exact(&mut echo).context("recv")?;
    ensure!(echo == message, "the stream came back changed");
    Ok(received_by_tcp(stream)? == before)
}

fn echo(mut stream: TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; 32 * 1024];
    stream.set_nodelay(true)?;
    loop {
        match stream.read(&mut buffer)? {
            0 => return Ok(()),
            count => stream.write_all(&buffer[..count])?,
        }
    }
}

pub fn moves_and_returns(address: IpAddr) -> Result<()> {
    begin_step("connecting by TCP");
    let listener = TcpListener::bind((address, 0)).context("bind")?;
    let mut client = TcpStream::connect(listener.local_addr()?).context("connect")?;
    let (server, _) = listener.accept().context("accept")?;
    thread::spawn(move || echo(server));
    client.set_nodelay(true)?;

    begin_step("waiting for a busy connection to move to RDMA");
    let data = pattern(64 * 1024);
    while !round_trip(&client, &data[..64])? {
        thread::sleep(Duration::from_millis(1));
    }
    begin_step("sending on RDMA");
    for start in 0..16 {
        ensure!(round_trip(&client, &data[start..])?, "the connection fell back to TCP");
    }

    begin_step("returning to TCP with bytes under way");
    let mut rest = Vec::new();
    client.write_all(&data).and_then(|()| client.shutdown(Shutdown::Write)).context("shutdown")?;
    client.read_to_end(&mut rest).context("recv")?;
    ensure!(rest == data, "the return to TCP changed the stream");
    Ok(())
}
