//! Sends its standard input to a server, and prints what comes back.
//!
//!     echo hello | cargo run -p rdmacm --example echo_client 192.0.2.1:7471

use std::{env, io, thread};

use rdmacm::net::{Shutdown, TcpStream};

fn main() -> io::Result<()> {
    let address = env::args().nth(1).ok_or(io::Error::other("usage: echo_client HOST:PORT"))?;
    let mut reader = TcpStream::connect(address)?;
    let mut writer = reader.try_clone()?;
    let sender = thread::spawn(move || {
        io::copy(&mut io::stdin(), &mut writer)?;
        writer.shutdown(Shutdown::Write)
    });
    io::copy(&mut reader, &mut io::stdout())?;
    sender.join().map_err(|_| io::Error::other("the sending thread panicked"))?
}
