//! The check of rsockets.

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::ptr::null_mut;
use std::thread;

use anyhow::{Result, anyhow, ensure};

use super::api::*;
use super::outcome::conclude;
use crate::pattern::pattern;

/// Enough round trips for the connection to be busy, and then enough bytes for its buffers to grow.
const LENGTHS: [(usize, usize); 2] = [(100, 64), (16, 64 * 1024)];

// SAFETY of the blocks below: each length is its buffer's.
fn send(fd: c_int, data: &[u8]) -> Result<()> {
    let sent = unsafe { rsend(fd, data.as_ptr(), data.len(), libc::MSG_NOSIGNAL) }?;
    ensure!(sent as usize == data.len(), "rsend took only a part");
    Ok(())
}

fn receive(fd: c_int, buffer: &mut [u8], flags: c_int) -> Result<&[u8]> {
    let count = unsafe { rrecv(fd, buffer.as_mut_ptr(), buffer.len(), flags) }?;
    Ok(&buffer[..count as usize])
}

fn echo(listener: c_int) -> Result<()> {
    let (fd, mut buffer) =
        (unsafe { raccept(listener, null_mut(), null_mut()) }?, vec![0; 32 * 1024]);
    loop {
        match receive(fd, &mut buffer, 0)? {
            [] => return unsafe { rclose(fd) }.map(drop),
            data => send(fd, data)?,
        }
    }
}

pub fn carry_a_stream(address: IpAddr) -> Result<()> {
    let family = if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let mut name = name_of(SocketAddr::new(address, 0));
    let mut size = size_of_val(&name) as libc::socklen_t;
    let (listener, client) = unsafe {
        let listener = rsocket(family, libc::SOCK_STREAM, 0)?;
        rbind(listener, &name, size)?;
        rlisten(listener, 1)?;
        rgetsockname(listener, &mut name, &mut size)?;
        (listener, rsocket(family, libc::SOCK_STREAM, 0)?)
    };
    // The client would only wait for a server that has failed.
    let server = thread::spawn(move || {
        if let failure @ Err(_) = echo(listener) {
            conclude(failure);
            std::process::exit(1);
        }
    });
    unsafe { rconnect(client, &name, size) }?;
    for (count, length) in LENGTHS {
        let (data, mut buffer) = (pattern(length + count), vec![0; length]);
        for message in data.windows(length).take(count) {
            send(client, message)?;
            ensure!(
                receive(client, &mut buffer, libc::MSG_WAITALL)? == message,
                "the stream came back changed"
            );
        }
    }
    unsafe { rclose(client) }?;
    server.join().map_err(|_| anyhow!("the server's thread panicked"))?;
    unsafe { rclose(listener) }.map(drop)
}
