//! `../round_trip_cases.c` on tokio: a 64-byte message and its echo, between two processes.
//!
//! With `TCP` set it uses tokio's own sockets.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::process::Command;
use std::time::Instant;
use std::{env, process};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const MESSAGE: usize = 64;
/// The first only warms up.
const BATCHES: usize = 10;
const TRIPS_IN_BATCH: usize = 300;

async fn echo(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    let mut message = [0; MESSAGE];
    for _ in 0..BATCHES * TRIPS_IN_BATCH {
        stream.read_exact(&mut message).await?;
        stream.write_all(&message).await?;
    }
    Ok(())
}

/// The microseconds of a trip in the median batch.
async fn measure(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<f64> {
    let mut batches = [0.0; BATCHES];
    for batch in &mut batches {
        let start = Instant::now();
        for serial in 0..TRIPS_IN_BATCH {
            let sent = [serial as u8; MESSAGE];
            let mut echoed = [0; MESSAGE];
            stream.write_all(&sent).await?;
            stream.read_exact(&mut echoed).await?;
            assert_eq!(sent, echoed);
        }
        *batch = start.elapsed().as_secs_f64() * 1e6 / TRIPS_IN_BATCH as f64;
    }
    batches[1..].sort_by(f64::total_cmp);
    Ok(batches[BATCHES / 2])
}

/// Without an argument it listens, starts itself as the peer, and measures.
macro_rules! run_on {
    ($($net:ident)::+) => {{
        use $($net)::+::{TcpListener, TcpStream};

        if let Some(address) = env::args().nth(1) {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            return echo(stream).await;
        }
        let listener = TcpListener::bind(server_address()?).await?;
        let address = listener.local_addr()?.to_string();
        let mut peer = Command::new(env::current_exe()?).arg(address).spawn()?;
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        println!("us {:.3}", measure(stream).await?);
        process::exit(peer.wait()?.code().unwrap_or(1))
    }};
}

fn server_address() -> io::Result<SocketAddr> {
    let ip = env::var("COMPAT_SERVER_ADDR").map_err(io::Error::other)?;
    Ok((ip.parse::<IpAddr>().map_err(io::Error::other)?, 0).into())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    if env::var_os("TCP").is_some() { run_on!(tokio::net) } else { run_on!(rdmacm::tokio) }
}
