//! No call that can be slow runs on the runtime's thread.

use std::ffi::{CStr, c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering};
use std::time::Duration;
use std::{mem, thread};

use rdmacm::tokio::{Listener, Stream};
use tokio::io::AsyncReadExt;
use tokio::time::sleep;

use super::busy::is_file;
use crate::support::*;

/// The runtime's thread, while a test watches the slow calls.
static WATCHED_THREAD: AtomicI32 = AtomicI32::new(0);
static HEARTBEATS: AtomicU32 = AtomicU32::new(0);
/// Each slow call, and whether the runtime's thread made it.
static SLOW_CALLS: Mutex<Vec<(&CStr, bool)>> = Mutex::new(Vec::new());

fn this_thread() -> c_int {
    // SAFETY: there are no arguments.
    unsafe { libc::gettid() }
}

/// Lasts until the runtime has run a task. So a runtime that waits for the call hangs.
fn slow_call(name: &'static CStr) {
    let is_watched = || WATCHED_THREAD.load(Ordering::Relaxed) != 0;
    if !is_watched() {
        return;
    }
    let is_on_runtime = WATCHED_THREAD.load(Ordering::Relaxed) == this_thread();
    let before = HEARTBEATS.load(Ordering::Relaxed);
    while !is_on_runtime && is_watched() && HEARTBEATS.load(Ordering::Relaxed) < before + 2 {
        thread::sleep(Duration::from_millis(1));
    }
    SLOW_CALLS.lock().unwrap().push((name, is_on_runtime));
}

/// Puts functions of at most four word-sized arguments in front of a shared library's.
macro_rules! slow_functions {
    ($($function:ident = $name:literal,)*) => {
        const SLOW_FUNCTIONS: &[&CStr] = &[$($name),*];
        $(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $function(a: usize, b: usize, c: usize, d: usize) -> usize {
                type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> usize;
                slow_call($name);
                // SAFETY: the caller's arguments are passed on in the same registers.
                unsafe {
                    let next = libc::dlsym(libc::RTLD_NEXT, $name.as_ptr());
                    mem::transmute::<*mut c_void, Function>(next)(a, b, c, d)
                }
            }
        )*
    };
}

slow_functions! {
    getaddrinfo = c"getaddrinfo",
    getifaddrs = c"getifaddrs",
    ibv_get_device_list = c"ibv_get_device_list",
    ibv_open_device = c"ibv_open_device",
    ibv_alloc_pd = c"ibv_alloc_pd",
    ibv_reg_mr = c"ibv_reg_mr",
    ibv_create_qp = c"ibv_create_qp",
    ibv_modify_qp = c"ibv_modify_qp",
    ibv_destroy_qp = c"ibv_destroy_qp",
    ibv_destroy_cq = c"ibv_destroy_cq",
    ibv_dereg_mr = c"ibv_dereg_mr",
    ibv_dealloc_pd = c"ibv_dealloc_pd",
}

/// The kernel's connection manager takes its commands by `write`, and destroying an id can wait.
#[unsafe(no_mangle)]
unsafe extern "C" fn write(fd: c_int, bytes: *const c_void, length: usize) -> isize {
    const DESTROY_ID: u32 = 1;
    if WATCHED_THREAD.load(Ordering::Relaxed) != 0 && length >= 8 && is_file(fd, "rdma_cm") {
        // SAFETY: the caller's buffer has that many bytes.
        if unsafe { bytes.cast::<u32>().read_unaligned() } == DESTROY_ID {
            slow_call(c"destroy_id");
        }
    }
    // SAFETY: the arguments are the caller's.
    unsafe { libc::syscall(libc::SYS_write, fd, bytes, length) as isize }
}

fn count_of(name: &CStr) -> usize {
    SLOW_CALLS.lock().unwrap().iter().filter(|call| call.0 == name).count()
}

#[tokio::test]
async fn no_slow_call_holds_up_the_runtime_from_first_use_to_the_last_drop() {
    if from_parent().is_none() {
        return assert!(spawn_child("").wait().unwrap().success());
    }
    WATCHED_THREAD.store(this_thread(), Ordering::Relaxed);
    tokio::spawn(async {
        loop {
            sleep(Duration::from_millis(1)).await;
            HEARTBEATS.fetch_add(1, Ordering::Relaxed);
        }
    });
    let listener = Listener::bind(any_port()).await.unwrap();
    let address = listener.local_addr().unwrap();
    // This form of an address is one that only getaddrinfo knows.
    let std::net::IpAddr::V4(ip) = address.ip() else { panic!("{address} is not IPv4") };
    let mut client = Stream::connect((ip.to_bits().to_string(), address.port())).await.unwrap();
    let (mut server, _) = listener.accept().await.unwrap();
    client.set_nodelay(true).unwrap();
    round_trips(&mut client, &mut server, BUSY).await;
    drop(client);
    assert_eq!(server.read(&mut [0]).await.unwrap(), 0);
    drop((server, listener));
    while count_of(c"destroy_id") < 3 {
        sleep(BRIEF).await;
    }
    Stream::connect(address).await.unwrap_err();
    while count_of(c"destroy_id") < 4 {
        sleep(BRIEF).await;
    }
    if super::errors::is_soft_roce() {
        // To explain this failure, the library examines each of the host's addresses.
        Stream::connect(("127.0.0.1", address.port())).await.unwrap_err();
        assert!(count_of(c"getifaddrs") > 0);
    }
    WATCHED_THREAD.store(0, Ordering::Relaxed);

    let unseen: Vec<_> = SLOW_FUNCTIONS
        .iter()
        .filter(|&&name| name != c"getifaddrs" && count_of(name) == 0)
        .collect();
    assert!(unseen.is_empty(), "these were never called: {unseen:?}");
    let calls = SLOW_CALLS.lock().unwrap();
    let blocking: Vec<_> = calls.iter().filter(|call| call.1).map(|call| call.0).collect();
    assert!(blocking.is_empty(), "these ran on the runtime: {blocking:?}");
}
