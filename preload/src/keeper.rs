//! The one thread that ends connects, fetches clients and relays, whatever the program is doing.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use crate::anchor::Broker;
use crate::descriptors::{Own, hide, note_use};
use crate::os::events::{self, NO_EVENT};
use crate::os::socket::{self, Rdma};
use crate::os::{symbols, threads};
use crate::state::{self, CHANGED, State};
use crate::{broker, ending, polling, startup};
use abi::Result;

/// What an event is about. Its data also holds an rsocket, or a listener's key.
#[derive(Clone, Copy)]
pub enum Topic {
    Alarm,
    Claim,
    Attempt,
    Relay,
    Listener,
    /// A listener on which a thread is blocked.
    Waiter,
}

const TOPICS: [Topic; 6] =
    [Topic::Alarm, Topic::Claim, Topic::Attempt, Topic::Relay, Topic::Listener, Topic::Waiter];

#[derive(Clone, Copy)]
pub struct Keeper {
    set: c_int,
    alarm: c_int,
    pub broker: Broker,
    pub broker_socket: c_int,
}

impl Keeper {
    fn start() -> Result<Self> {
        let broker = broker::new_name();
        let (alarm, socket) = (hide(events::open_counter())?, hide(broker::open(broker))?);
        polling::prepare()?;
        let set = events::open_rdma_set()?;
        let keeper = Self { set, alarm: alarm.0, broker, broker_socket: socket.0 };
        keeper
            .watch(alarm.0, libc::EPOLLIN, Topic::Alarm, 0)
            .and_then(|()| keeper.watch(socket.0, libc::EPOLLIN | libc::EPOLLET, Topic::Claim, 0))
            .and_then(|()| threads::spawn(c"rspreload", run))
            .inspect_err(|_| Rdma(set).close())?;
        socket::end_streams(false);
        ending::ALARM.store(alarm.0, SeqCst);
        ending::exit_with_last_thread();
        let _kept = [alarm, socket].map(Own::keep);
        Ok(keeper)
    }

    /// Adds `fd`, or arms it anew.
    pub fn watch(self, fd: c_int, events: c_int, topic: Topic, key: c_int) -> Result<()> {
        let event = events::event(events, (topic as u64) << 32 | u64::from(key.cast_unsigned()));
        events::control(Rdma(self.set), libc::EPOLL_CTL_MOD, fd, event)
            .or_else(|_| events::control(Rdma(self.set), libc::EPOLL_CTL_ADD, fd, event))
    }

    pub fn ignore(self, fd: c_int) {
        let _ = events::control(Rdma(self.set), libc::EPOLL_CTL_DEL, fd, NO_EVENT);
    }

    /// Makes the thread look at its deadlines again.
    pub fn wake(self) {
        events::give(self.alarm, 1);
    }
}

impl State {
    /// Starts it if need be.
    pub fn keeper(&mut self) -> Result<Keeper> {
        let start = || {
            symbols::open_devices(note_use);
            Keeper::start()
        };
        let keeper = self.keeper.map_or_else(|| startup::above_low_numbers(start), Ok)?;
        Ok(*self.keeper.insert(keeper))
    }

    fn handle(&mut self, keeper: Keeper, data: u64) {
        let key = data as c_int;
        match TOPICS.get((data >> 32) as usize) {
            Some(Topic::Alarm) => while events::take(keeper.alarm).is_ok() {},
            Some(Topic::Claim) => self.answer_claims(),
            Some(Topic::Attempt) => self.check_attempt(key),
            Some(Topic::Relay) => self.pump(key),
            Some(Topic::Listener) => self.tend_listener(key),
            Some(Topic::Waiter) | None => CHANGED.notify(),
        }
    }
}

extern "C" fn run(_: *mut c_void) -> *mut c_void {
    let Some(keeper) = state::with(|state| state.keeper) else { return std::ptr::null_mut() };
    let (mut ready, mut count) = ([NO_EVENT; 16], 0);
    loop {
        let (deadline, may_end) = state::with(|state| {
            ready.iter().take(count).for_each(|event| state.handle(keeper, event.u64));
            let now = Instant::now();
            let deadlines =
                [state.expire_attempts(now), state.expire_listeners(now), state.expire_claims(now)];
            (deadlines.into_iter().flatten().min(), state.wind_down(now))
        });
        let deadline = deadline.into_iter().chain(may_end.map(ending::report)).min();
        match events::wait(Rdma(keeper.set), &mut ready, events::milliseconds_until(deadline)) {
            Ok(reported) => count = reported,
            Err(abi::Errno::EINTR) => count = 0,
            // The program has closed our descriptors behind libc's back.
            Err(_) => {
                ending::ALARM.store(-1, SeqCst);
                return std::ptr::null_mut();
            }
        }
    }
}
