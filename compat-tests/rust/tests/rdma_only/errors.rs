//! An error has its errno, its cause and its remedy, although the log is off.

use std::io;

use rdmacm::ErrorExt;

use crate::support::*;
use crate::{async_net, net};

#[track_caller]
fn assert_explains(error: io::Error, errno: i32, words: &str) {
    assert_eq!(error.errno(), Some(errno), "{error}");
    assert_eq!(error.kind(), io::Error::from_raw_os_error(errno).kind());
    let (Some(reason), Some(remedy)) = (error.reason(), error.remedy()) else {
        panic!("not explained: {error}");
    };
    let text = error.to_string();
    assert!(text.contains(reason) && text.contains(remedy) && text.contains(words), "{text}");
}

#[tokio::test]
async fn a_refusal_is_explained() {
    let errors = [
        net::Stream::connect(closed_port()).unwrap_err(),
        async_net::Stream::connect(closed_port()).await.unwrap_err(),
    ];
    for error in errors {
        assert_explains(error, libc::ECONNREFUSED, "listen");
    }
}

/// What loopback does depends on the driver.
pub fn is_soft_roce() -> bool {
    std::env::var("COMPAT_DEVICE").is_ok_and(|device| device.starts_with("rxe"))
}

#[tokio::test]
async fn loopback_is_explained() {
    if !is_soft_roce() {
        return;
    }
    let loopback = ("127.0.0.1", closed_port().port());
    let errors = [
        net::Stream::connect(loopback).unwrap_err(),
        async_net::Stream::connect(loopback).await.unwrap_err(),
    ];
    for error in errors {
        assert_explains(error, libc::ENODEV, "RDMA device");
    }
}

#[test]
fn a_lack_of_locked_memory_is_explained() {
    let Some(address) = from_parent() else {
        let (_listener, address) = listener();
        return assert!(spawn_child(address).wait().unwrap().success());
    };
    let limit = libc::rlimit { rlim_cur: 32 << 10, rlim_max: 32 << 10 };
    // SAFETY: the limit outlives the call. It does not bind root.
    unsafe {
        assert_eq!(libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit), 0);
        assert!(libc::geteuid() != 0 || libc::setuid(65534) == 0);
    }
    assert_explains(net::Stream::connect(address).unwrap_err(), libc::ENOMEM, "ulimit -l");
}

#[test]
fn would_block_is_a_plain_os_error() {
    let (client, _server) = pair();
    client.set_nonblocking(true).unwrap();
    assert_eq!(client.peek(&mut [0]).unwrap_err().raw_os_error(), Some(libc::EAGAIN));
}
