//! Turns a socket's `WouldBlock` into a task's wait.
//!
//! Normally the library's reactor wakes the task. It stops listening to a busy connection, whose
//! completion channel then goes to tokio's poller, so that no other thread is in the path.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{OwnedFd, RawFd};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use os::sync::Mutex;
use tokio::io::unix::AsyncFd;
use tokio::net::{ToSocketAddrs, lookup_host};
use tokio::runtime;
use tokio::task::{self, coop};

use super::waiters::{All, Waiters};
use crate::address::no_addresses;
use crate::internal::socket::{Interest, Registration};
use crate::net::Handle;

/// What a task waits for.
#[derive(Clone, Copy)]
pub enum Event {
    /// Bytes, the end of the stream, or a client.
    Read,
    /// Room, or the outcome of a connect.
    Write,
    Error,
}

/// One value for each [`Event`].
#[derive(Default)]
struct PerEvent<T>([T; 3]);

impl<T> PerEvent<T> {
    fn get(&self, event: Event) -> &T {
        let [read, write, error] = &self.0;
        match event {
            Event::Read => read,
            Event::Write => write,
            Event::Error => error,
        }
    }

    fn get_mut(&mut self, event: Event) -> &mut T {
        let [read, write, error] = &mut self.0;
        match event {
            Event::Read => read,
            Event::Write => write,
            Event::Error => error,
        }
    }
}

pub struct Source {
    /// Before the handle, so that it is dropped while the socket is open.
    watch: Mutex<Watch>,
    handle: Handle,
    runtime: runtime::Handle,
    waiters: PerEvent<Arc<Waiters>>,
    wakers: PerEvent<Waker>,
    /// For the channel, whose event may be news to anyone.
    wake_all: Waker,
}

// No caller's code runs in the middle of a change to it.
impl UnwindSafe for Source {}
impl RefUnwindSafe for Source {}

#[derive(Default)]
struct Watch {
    /// All tasks that wait for an event share one, which stays until the next wait for it. So a
    /// task that is cancelled, or is done, takes nothing away from another.
    registrations: PerEvent<Option<Registration>>,
    /// A duplicate of the completion channel, while the connection is busy.
    channel: Option<AsyncFd<OwnedFd>>,
}

impl Source {
    pub fn new(handle: Handle, runtime: runtime::Handle) -> Self {
        let waiters = PerEvent::<Arc<Waiters>>::default();
        Self {
            watch: Mutex::default(),
            handle,
            runtime,
            wakers: PerEvent(waiters.0.clone().map(Waker::from)),
            wake_all: Arc::new(All(waiters.0.clone())).into(),
            waiters,
        }
    }

    /// Runs `make`, which may be slow, on the blocking pool.
    pub async fn open(
        make: impl FnOnce() -> io::Result<Handle> + Send + 'static,
    ) -> io::Result<Self> {
        let runtime = current_runtime();
        // If this future is dropped, so is the result, perhaps on one of the runtime's threads.
        task::spawn_blocking(move || Ok(Self::new(make()?, runtime))).await?
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    pub fn runtime(&self) -> &runtime::Handle {
        &self.runtime
    }

    /// Tries `call` until it does not say `WouldBlock`. Only the last task to poll is woken.
    #[inline]
    pub fn poll_io<T>(
        &self,
        cx: &mut Context<'_>,
        event: Event,
        mut call: impl FnMut() -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        // A socket that is always ready must not keep other tasks from their turn.
        let budget = ready!(coop::poll_proceed(cx));
        loop {
            match call() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => {
                    budget.made_progress();
                    return Poll::Ready(result);
                }
            }
            self.waiters.get(event).set_poller(cx.waker());
            ready!(self.poll_event(event))?;
        }
    }

    /// As [`Self::poll_io`], for any number of tasks at once.
    pub async fn io<T>(
        &self,
        event: Event,
        mut call: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        poll_fn(|cx| coop::poll_proceed(cx).map(|budget| budget.made_progress())).await;
        loop {
            match call() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
            let wake = self.waiters.get(event).next_wake();
            if self.poll_event(event)?.is_pending() {
                wake.await;
            }
        }
    }

    /// Ready if a call is worth another try. Otherwise the event's waiters will be woken.
    fn poll_event(&self, event: Event) -> Poll<io::Result<()>> {
        let outcome = self.renew_registration(event);
        if outcome.is_ready() {
            // Other tasks may have relied on the registration, and nothing has taken its place.
            self.wakers.get(event).wake_by_ref();
        }
        outcome
    }

    /// Ends the event's registration, and makes a new one if it returns `Pending`.
    fn renew_registration(&self, event: Event) -> Poll<io::Result<()>> {
        let interest = match event {
            Event::Read => Interest::Read,
            Event::Write => Interest::Write,
            Event::Error => Interest::Error,
        };
        let mut watch = self.watch.lock();
        if let Some(previous) = watch.registrations.get_mut(event).take() {
            let is_readable = previous.channel().is_some() && self.take_readiness(&watch);
            previous.end(is_readable);
        }
        let waker = self.wakers.get(event);
        let Some(registration) = self.handle.call(|socket| socket.register(interest, waker))?
        else {
            return Poll::Ready(Ok(()));
        };
        match registration.channel() {
            None => watch.channel = None,
            Some(channel) if watch.channel.is_none() => watch.channel = self.watch_channel(channel),
            Some(_) => {}
        }
        if self.take_readiness(&watch) {
            registration.end(true);
            return Poll::Ready(Ok(()));
        }
        *watch.registrations.get_mut(event) = Some(registration);
        Poll::Pending
    }

    /// Whether the channel has become readable. If not, that will wake every waiter.
    fn take_readiness(&self, watch: &Watch) -> bool {
        let Some(channel) = &watch.channel else { return false };
        match channel.poll_read_ready(&mut Context::from_waker(&self.wake_all)) {
            Poll::Ready(Ok(mut readiness)) => {
                readiness.clear_ready();
                true
            }
            Poll::Ready(Err(_)) | Poll::Pending => false,
        }
    }

    /// `None` without a spare descriptor or a live runtime. The reactor then takes the connection
    /// back within two ticks, so the wait is only slower.
    fn watch_channel(&self, channel: RawFd) -> Option<AsyncFd<OwnedFd>> {
        // Two clones of a stream can share a runtime, which takes each descriptor only once.
        let channel = os::fd::duplicate(channel).ok()?;
        let _context = self.runtime.enter();
        register(channel).ok()
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.handle.set_closes_in_background(true);
        if self.handle.is_inherited() {
            // The child shares its parent's epoll set, and must not take the channel out of it.
            if let Some(mut watch) = self.watch.try_lock() {
                std::mem::forget(std::mem::take(&mut *watch));
            }
        }
    }
}

#[allow(deprecated, reason = "it is sound for an owned descriptor, and its successor is unsafe")]
fn register(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    AsyncFd::with_interest(fd, tokio::io::Interest::READABLE)
}

/// Panics without a runtime that has I/O enabled: better now than when a stream first gets busy.
pub fn current_runtime() -> runtime::Handle {
    if let Ok((reader, _)) = io::pipe() {
        drop(register(reader.into()));
    }
    runtime::Handle::current()
}

/// Gives the first success, or else the last error.
pub async fn try_each<T, F: Future<Output = io::Result<T>>>(
    addresses: impl ToSocketAddrs,
    attempt: impl Fn(SocketAddr) -> F,
) -> io::Result<T> {
    let mut last_error = None;
    for address in lookup_host(addresses).await? {
        match attempt(address).await {
            Ok(value) => return Ok(value),
            Err(error) => last_error = Some(error),
        }
    }
    Err(last_error.unwrap_or_else(no_addresses))
}
