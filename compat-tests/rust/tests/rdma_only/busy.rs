//! A busy stream, whose completions go to tokio's poller and not to the library's reactor.

use std::ffi::{CStr, c_int, c_void};
use std::fmt::Display;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fs, mem};

use rdmacm::tokio::Stream;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::task::{self, JoinSet};
use tokio::time::{sleep, timeout};

use crate::support::*;

const NANOS: i64 = 1_000_000_000;

/// In nanoseconds, or zero while its clock runs.
static REACTORS_TIME: AtomicI64 = AtomicI64::new(0);

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    type Function = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> c_int;
    static NEXT: OnceLock<Function> = OnceLock::new();
    // SAFETY: the function has that type, and `time` is the caller's to write.
    unsafe {
        if clock == libc::CLOCK_MONOTONIC
            && IS_REACTOR.with(|is_reactor| *is_reactor)
            && let stopped @ 1.. = REACTORS_TIME.load(Ordering::Relaxed)
        {
            *time = libc::timespec { tv_sec: stopped / NANOS, tv_nsec: stopped % NANOS };
            return 0;
        }
        let find = || libc::dlsym(libc::RTLD_NEXT, c"clock_gettime".as_ptr());
        NEXT.get_or_init(|| mem::transmute::<*mut c_void, Function>(find()))(clock, time)
    }
}

thread_local! {
    static IS_REACTOR: bool = {
        let mut name = [0; 16];
        // SAFETY: a thread's name takes at most 16 bytes.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
        CStr::from_bytes_until_nul(&name) == Ok(c"rsocket")
    };
}

/// While it lives, the reactor's clock stands still. So a stream gets busy however slow the machine
/// is, and stays busy. And no tick makes up for a wake-up that was lost.
pub struct StoppedClock;

impl StoppedClock {
    fn new() -> Self {
        let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the time outlives the call.
        unsafe { clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
        REACTORS_TIME.store(now.tv_sec * NANOS + now.tv_nsec, Ordering::Relaxed);
        Self
    }
}

impl Drop for StoppedClock {
    fn drop(&mut self) {
        REACTORS_TIME.store(0, Ordering::Relaxed);
    }
}

pub async fn busy_pair() -> (Stream, Stream, StoppedClock) {
    let (mut client, mut server) = async_pair().await;
    assert_eq!(channels_in_tokios_poller(), 0);
    let clock = StoppedClock::new();
    while channels_in_tokios_poller() < 2 {
        round_trips(&mut client, &mut server, 10).await;
        round_trips(&mut server, &mut client, 10).await;
    }
    (client, server, clock)
}

pub fn is_file(fd: impl Display, name: &str) -> bool {
    fs::read_link(format!("/proc/self/fd/{fd}")).is_ok_and(|it| it.to_string_lossy().contains(name))
}

fn descriptors_of(name: &str) -> impl Iterator<Item = String> {
    let entries = fs::read_dir("/proc/self/fd").unwrap();
    entries.map(|it| it.unwrap().file_name().into_string().unwrap()).filter(|fd| is_file(fd, name))
}

/// The library's own registrations are exclusive, and tokio's are not.
pub fn channels_in_tokios_poller() -> usize {
    let is_tokios_channel = |line: &&str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["tfd:", fd, "events:", events, ..] => {
            let events = u32::from_str_radix(events, 16).unwrap();
            events & libc::EPOLLEXCLUSIVE as u32 == 0 && is_file(fd, "infinibandevent")
        }
        _ => false,
    };
    // tokio holds its set by two descriptors.
    let sets = descriptors_of("eventpoll");
    let infos = sets.map(|fd| fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).unwrap());
    infos.map(|info| info.lines().filter(is_tokios_channel).count()).max().unwrap_or(0)
}

#[tokio::test]
async fn tokios_poller_alone_carries_round_trips() {
    let (mut client, mut server, _clock) = busy_pair().await;
    round_trips(&mut client, &mut server, 300).await;
    assert_eq!(channels_in_tokios_poller(), 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn no_wake_up_is_lost_between_a_reader_and_a_writer() {
    const LENGTH: usize = 1 << 20;
    let (client, server, _clock) = busy_pair().await;
    let (mut reader, mut writer) = server.into_split();
    task::spawn(async move { io::copy(&mut reader, &mut writer).await.unwrap() });
    let (mut reader, mut writer) = client.into_split();
    task::spawn(async move {
        for piece in payload(LENGTH).chunks(3000) {
            writer.write_all(piece).await.unwrap();
        }
    });
    let mut echo = Vec::new();
    reader.read_to_end(&mut echo).await.unwrap();
    assert_is_payload(&echo, LENGTH);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn no_wake_up_is_lost_among_readers_that_come_and_go() {
    let (client, mut server, _clock) = busy_pair().await;
    let client = Arc::new(client);
    for serial in 0..200 {
        let mut readers = JoinSet::new();
        let mut spawn_reader = || {
            let client = client.clone();
            readers.spawn(async move { client.readable().await.unwrap() })
        };
        spawn_reader();
        spawn_reader().abort();
        spawn_reader();
        server.write_u8(serial).await.unwrap();
        server.flush().await.unwrap();
        while let Some(reader) = readers.join_next().await {
            assert!(reader.is_ok() || reader.is_err_and(|error| error.is_cancelled()));
        }
        let mut byte = [0];
        assert_eq!((client.try_read(&mut byte).unwrap(), byte), (1, [serial]));
    }
}

#[tokio::test]
async fn an_idle_stream_goes_back_to_the_reactor() {
    let (mut client, mut server, clock) = busy_pair().await;
    drop(clock);
    let until_idle = async {
        while channels_in_tokios_poller() > 0 {
            sleep(BRIEF).await;
        }
    };
    tokio::select! {
        _ = client.read_u8() => panic!("the server sent nothing"),
        _ = server.read_u8() => panic!("the client sent nothing"),
        () = until_idle => {}
    }
    round_trips(&mut client, &mut server, 1).await;
}

#[tokio::test]
async fn dropped_streams_and_cancelled_connects_leave_no_channel() {
    let (listener, address) = async_listener().await;
    for patience in [0, 1, 3, 8, 20].map(Duration::from_millis) {
        drop(timeout(patience, Stream::connect(address)).await);
    }
    drop((busy_pair().await, listener));
    // An open device has one descriptor of the same kind, for its own events.
    while descriptors_of("infinibandevent").count() > descriptors_of("uverbs").count() {
        sleep(BRIEF).await;
    }
}

#[test]
fn a_busy_stream_outlives_its_runtime() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (mut client, mut server, clock) = runtime().block_on(busy_pair());
    drop(clock);
    runtime().block_on(round_trips(&mut client, &mut server, 30));
}
