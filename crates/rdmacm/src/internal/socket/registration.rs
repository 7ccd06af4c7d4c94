//! A task's wait for a socket. It is what a thread does in `poll`, with the sleep left to the task.

use std::os::fd::RawFd;
use std::task::Waker;

use abi::Result;
use os::heap::Shared;

use super::readiness::{Events, Wake};
use super::sock::Sock;
use super::sock::polling::{self, Waiter};
use super::stream::Listen;

/// An error or a hang-up also ends a wait to read or to write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interest {
    /// To receive or to accept.
    Read,
    /// To send, or for the outcome of a connect.
    Write,
    Error,
}

/// Dropping it ends the wait.
pub struct Registration {
    sock: Shared<Sock>,
    waiter: Option<Waiter>,
}

impl Registration {
    pub(super) fn new(
        sock: &Shared<Sock>,
        interest: Interest,
        waker: &Waker,
    ) -> Result<Option<Self>> {
        let (wake, listen) = (Wake::Task(waker.clone()), Listen::WhileBusy);
        let waiter = match interest {
            Interest::Read => Waiter::begin_unless_ready(sock.lock(), wake, Events::IN, listen)?,
            Interest::Write => Waiter::begin_unless_ready(sock.lock(), wake, Events::OUT, listen)?,
            Interest::Error => {
                let mut locked = sock.lock();
                polling::prepare_to_wait(&mut locked);
                let has_failed = locked.events().intersects(Events::ERROR | Events::INVALID);
                let begin = |locked| Waiter::begin(locked, wake, Events::empty(), listen);
                (!has_failed).then(|| begin(&mut locked)).transpose()?
            }
        };
        Ok(waiter.map(|waiter| Self { sock: sock.clone(), waiter: Some(waiter) }))
    }

    /// The completion channel, while the reactor does not listen to it. The task must then wake
    /// when it is readable. It is the same descriptor, and open, until the socket is closed.
    pub fn channel(&self) -> Option<RawFd> {
        self.waiter.as_ref()?.channel()
    }

    /// If the channel was readable, this reads its one event and takes in the completions.
    pub fn end(mut self, channel_was_readable: bool) {
        self.stop(channel_was_readable);
    }

    fn stop(&mut self, channel_was_readable: bool) {
        // In a forked child the lock may be held for ever.
        if let Some(waiter) = self.waiter.take()
            && !self.sock.runtime().is_inherited()
        {
            waiter.end(self.sock.lock(), channel_was_readable);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.stop(false);
    }
}
