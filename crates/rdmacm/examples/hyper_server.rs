//! Serves HTTP over RDMA with hyper. It answers a POST with its body, and the rest with a greeting.
//!
//!     cargo run -p rdmacm --features tokio --example hyper_server 0.0.0.0:8080
//!     rdmacm run curl http://192.0.2.1:8080/

use std::{env, io};

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use rdmacm::tokio::TcpListener;

async fn answer(request: Request<Incoming>) -> hyper::Result<Response<Full<Bytes>>> {
    let body = match *request.method() {
        Method::POST => request.collect().await?.to_bytes(),
        _ => Bytes::from("hello over RDMA\n"),
    };
    Ok(Response::new(Full::new(body)))
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let address = env::args().nth(1).unwrap_or("0.0.0.0:8080".into());
    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        let (stream, peer) = listener.accept().await?;
        tokio::spawn(async move {
            let io = TokioIo::new(stream);
            if let Err(error) = http1::Builder::new().serve_connection(io, service_fn(answer)).await
            {
                eprintln!("{peer}: {error}");
            }
        });
    }
}
