//! The limits on an id's waits, and the warning of a long one.

use std::time::Instant;

use abi::{Errno, Result};
use os::log::warning;
use os::poll;

use super::alarm::{Alarm, Cause, Target};
use super::policy;
use super::route::Route;
use crate::internal::watchdog::{self, SLOW_WAIT, Watch};

#[derive(Default)]
pub struct Supervision {
    /// `None` leaves it to `RDMACM_HA`.
    disconnects_on_fail_over: Option<bool>,
    on_link_down: Option<fn(u64)>,
    alarm: Option<Box<Alarm>>,
    slow_handshake: Option<Watch>,
}

impl Supervision {
    pub fn for_request(&self) -> Self {
        Self { disconnects_on_fail_over: self.disconnects_on_fail_over, ..Self::default() }
    }

    pub fn set_disconnects_on_fail_over(&mut self, disconnects: bool) {
        self.disconnects_on_fail_over = Some(disconnects);
    }

    pub fn set_on_link_down(&mut self, call: fn(u64)) {
        self.on_link_down = Some(call);
    }

    pub fn disconnects_on_fail_over(&self) -> bool {
        let by_policy = || policy::get().is_ok_and(|it| it.disconnects_on_fail_over);
        self.due_alarm().is_none() && self.disconnects_on_fail_over.unwrap_or_else(by_policy)
    }

    fn set_alarm(&mut self, alarm: Alarm) -> Result<()> {
        self.alarm = Some(os::heap::boxed(alarm)?);
        Ok(())
    }

    pub fn report_fail_over(&mut self, target: Target) -> Result<()> {
        self.set_alarm(Alarm::for_fail_over(target)?)
    }

    pub fn limit_connect(&mut self, target: Target, route: &Route) -> Result<()> {
        let Some(limit) = policy::get()?.connect_timeout else { return Ok(()) };
        self.set_alarm(Alarm::for_connect(target, route.names(), limit)?)
    }

    /// `what` is the message that is due from the peer.
    pub fn await_peer(&mut self, what: &'static str, target: Target, route: &Route) {
        self.slow_handshake = watchdog::if_slow(|| {
            let names = route.names();
            move || match poll::poll(&mut [poll::readable(target.channel)], Some(Instant::now())) {
                Ok(1) => warning!(
                    "{names}: has waited {SLOW_WAIT:?} for {what}, and its channel has events; fetch them"
                ),
                _ => warning!(
                    "{names}: has waited {SLOW_WAIT:?} for {what}; check that the peer's host is up, and that its program runs"
                ),
            }
        });
    }

    /// For an id that has just been connected.
    pub fn watch_link(&mut self, target: Target, route: &Route) {
        let start = || -> Result<_> {
            let Some(limit) = policy::get()?.link_down else { return Ok(None) };
            let port = (route.device().ok_or(Errno::ENODEV)?.clone(), route.port());
            Alarm::for_link(target, route.names(), port, limit, self.on_link_down).map(Some)
        };
        if let Err(error) = start().and_then(|alarm| alarm.map_or(Ok(()), |it| self.set_alarm(it)))
        {
            warning!("{}: RDMACM_LINK_DOWN_MS cannot be applied: {error}", route.names());
        }
    }

    /// The cause of a wake-up that has been sent.
    pub fn due_alarm(&self) -> Option<Cause> {
        self.alarm.as_ref().filter(|alarm| alarm.has_gone_off()).map(|alarm| alarm.cause())
    }

    /// What the id waited for has come, or never will.
    #[inline]
    pub fn stop(&mut self) {
        (self.alarm, self.slow_handshake) = (None, None);
    }

    #[inline]
    pub fn follow(&self, channel: std::os::fd::RawFd, is_same_file: bool) {
        if let Some(alarm) = &self.alarm {
            alarm.follow(channel, is_same_file);
        }
    }
}
