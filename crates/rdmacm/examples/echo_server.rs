//! Sends each client's bytes back to it.
//!
//!     cargo run -p rdmacm --features tokio --example echo_server 0.0.0.0:7471

use std::{env, io};

use rdmacm::tokio::TcpListener;

#[tokio::main]
async fn main() -> io::Result<()> {
    let address = env::args().nth(1).unwrap_or("0.0.0.0:7471".into());
    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        let (mut stream, peer) = listener.accept().await?;
        tokio::spawn(async move {
            let (mut reader, mut writer) = stream.split();
            match tokio::io::copy(&mut reader, &mut writer).await {
                Ok(count) => println!("{peer}: echoed {count} bytes"),
                Err(error) => eprintln!("{peer}: {error}"),
            }
        });
    }
}
