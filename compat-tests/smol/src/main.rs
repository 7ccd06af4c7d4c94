//! `smol_server ADDRESS:PORT`: an echo server.
//!
//! smol reads and writes through libc. It sets `O_NONBLOCK` and uses epoll by raw system calls,
//! which a preload does not see.

use smol::net::TcpListener;
use std::{env, io};

fn main() -> io::Result<()> {
    let address = env::args().nth(1).ok_or(io::ErrorKind::InvalidInput)?;
    smol::block_on(async {
        let listener = TcpListener::bind(address).await?;
        loop {
            let (stream, _) = listener.accept().await?;
            smol::spawn(smol::io::copy(stream.clone(), stream)).detach();
        }
    })
}
