//! A connection: the protocol machine, driven over its link.

use std::time::Instant;

use super::heat::Heat;
use super::iomap::Mapping;
use super::link::{Completed, Link};
use crate::abi::cma::*;
use crate::abi::verbs::{IBV_WC_RETRY_EXC_ERR, IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR, ibv_wc};
use crate::abi::{Errno, Result};
use crate::proto::stream::wire::{Ending, Hello, Violation};
use crate::proto::stream::{Machine, Work};
use crate::rsocket::readiness::{CHANGE, ERROR, HANGUP, IN, OUT, READ_HANGUP};
use crate::rsocket::service::Token;
use crate::rsocket::socket::{Locked, Role};
use crate::sys::log::warning;
use crate::verbs::Completions;

/// `IBV_EVENT_COMM_EST`.
const FIRST_PACKET_ARRIVED: u32 = 4;

pub struct Connection {
    /// Before the link, whose domain they are registered in.
    pub(super) mappings: Vec<Mapping>,
    pub link: Link,
    pub(super) machine: Machine,
    pub(super) heat: Heat,
    /// On the server, until the client confirms. Nothing is sent before that.
    pub(super) listener: Option<Token>,
    pub(super) read_shut: bool,
    pub(super) write_shut: bool,
    /// Nothing more can be sent or will arrive.
    pub(super) is_cut: bool,
    /// The program sees the connection as TCP shows one that was reset.
    pub(super) is_reset: bool,
    pub(super) has_hung_up: bool,
    /// The time of a keep-alive probe, until any work finishes.
    pub(super) unanswered_since: Option<Instant>,
    pub error: Option<Errno>,
    pub news: u32,
}

impl Connection {
    pub(super) fn new(link: Link, peer: Hello, listener: Option<Token>) -> Self {
        Self {
            mappings: Vec::new(),
            machine: Machine::new(link.hello, peer, link.send_ring, link.work_limit),
            link,
            heat: Heat::default(),
            listener,
            read_shut: false,
            write_shut: false,
            is_cut: false,
            is_reset: false,
            has_hung_up: false,
            unanswered_since: None,
            error: None,
            news: CHANGE,
        }
    }

    /// No more data will come.
    pub(super) fn peer_has_ended(&self) -> bool {
        self.is_cut || self.is_reset || self.machine.peer_ending().is_some()
    }

    /// No more data will be taken either.
    pub(super) fn peer_has_closed(&self) -> bool {
        self.is_cut || self.machine.peer_ending() > Some(Ending::Shutdown)
    }

    /// TCP would be in its closed state.
    pub fn has_ended(&self) -> bool {
        self.is_reset || (self.write_shut && self.peer_has_ended())
    }

    /// How many bytes a reader waits for, if it asks for `wanted`.
    pub(super) fn enough(&self, wanted: usize) -> usize {
        wanted.min(self.machine.sure_capacity()).max(1)
    }

    #[inline]
    pub fn events(&self, low_water: usize) -> u32 {
        let when = |condition: bool, events: u32| if condition { events } else { 0 };
        let (no_input, no_output) =
            (self.read_shut || self.peer_has_ended(), self.write_shut || self.is_reset);
        when(no_input, IN | READ_HANGUP)
            | when(self.machine.unread_count() >= self.enough(low_water), IN)
            | when(no_output || self.peer_has_closed() || self.machine.is_writable(), OUT)
            | when(no_input && no_output, HANGUP)
            | when(self.error.is_some(), ERROR)
    }

    /// Takes in the completions, and posts what they allow.
    #[inline]
    pub fn progress(&mut self) {
        self.drain();
        self.pump(false);
    }

    fn drain(&mut self) {
        let mut batch = Completions::EMPTY_BATCH;
        let capacity = batch.len();
        while !self.is_cut {
            let completions = match self.link.completions.poll(&mut batch) {
                Ok([]) => return,
                Ok(completions) => completions,
                Err(error) => return self.abort(error),
            };
            let (mut slots, mut count) = ([0; Completions::EMPTY_BATCH.len()], 0);
            let emptied = completions.iter().filter_map(|completion| self.complete(completion));
            for (place, slot) in slots.iter_mut().zip(emptied) {
                (*place, count) = (slot, count + 1);
            }
            if count > 0 && self.link.post_receives(slots.into_iter().take(count)).is_err() {
                self.abort(Errno::ECONNRESET);
            }
            if completions.len() < capacity {
                return;
            }
        }
    }

    /// Returns the slot of a receive that is to be posted again.
    fn complete(&mut self, completion: &ibv_wc) -> Option<u64> {
        match completion.status {
            _ if self.is_cut => return None,
            IBV_WC_SUCCESS => {}
            // iWARP flushes the QP when the peer closes, before it says so.
            IBV_WC_WR_FLUSH_ERR if self.link.is_iwarp => self.lose_peer(),
            _ if self.peer_has_closed() => self.lose_peer(),
            IBV_WC_RETRY_EXC_ERR => {
                warning!(
                    "{}: the peer stopped answering; check its host and the network",
                    *self.link.id
                );
                self.abort(Errno::ETIMEDOUT);
            }
            _ => self.refuse(Violation("a transfer failed, on memory that was not offered")),
        }
        match self.link.interpret(completion) {
            _ if self.is_cut => {}
            Completed::Work(receipt) => {
                self.machine.finished(receipt);
                self.unanswered_since = None;
                self.news |= OUT;
            }
            Completed::Message { word, slot } => {
                self.receive(word);
                return Some(slot);
            }
            Completed::Foreign => self.refuse(Violation("a message is not an rsocket's")),
        }
        None
    }

    fn receive(&mut self, word: u32) {
        if self.listener.is_some() {
            // The client's confirmation may have been lost.
            let _ = self.link.id.notify(FIRST_PACKET_ARRIVED);
        }
        let (unread, ending) = (self.machine.unread_count(), self.machine.peer_ending());
        if let Err(violation) = self.machine.receive(word, |slot| self.link.take_offer(slot)) {
            return self.refuse(violation);
        }
        self.news |= if self.machine.unread_count() > unread { IN } else { OUT };
        if self.machine.peer_ending() != ending {
            self.news |= CHANGE;
            if self.machine.peer_ending() == Some(Ending::Reset) {
                self.reset(if ending.is_some() { Errno::EPIPE } else { Errno::ECONNRESET });
            }
        }
    }

    /// Posts all that can go. With `flush`, nothing is kept back for merging.
    #[inline]
    pub(super) fn pump(&mut self, flush: bool) {
        while !self.is_cut && self.listener.is_none() {
            let Some(work) = self.machine.next_work(flush) else { return };
            self.post(work);
        }
    }

    pub(super) fn post(&mut self, work: Work) {
        if self.link.post(work, self.machine.swaps()).is_err() {
            // The QP has failed, and its completions may say why.
            self.drain();
            if self.link.is_iwarp { self.lose_peer() } else { self.abort(Errno::ECONNRESET) }
        }
    }

    pub(super) fn reset(&mut self, error: Errno) {
        if !self.has_ended() {
            (self.is_reset, self.error) = (true, Some(error));
        }
        self.news |= CHANGE;
    }

    fn refuse(&mut self, violation: Violation) {
        warning!(
            "{}: reset, because the peer broke the rsocket protocol: {}",
            *self.link.id,
            violation.0
        );
        self.abort(Errno::ECONNRESET);
    }

    pub(super) fn abort(&mut self, error: Errno) {
        if !self.is_cut {
            self.reset(error);
            self.lose_peer();
        }
    }

    /// A peer that dies looks like one that closed, unless it evidently left data unread.
    fn lose_peer(&mut self) {
        if !self.peer_has_closed() && self.machine.peer_room() == 0 {
            self.reset(Errno::ECONNRESET);
        }
        self.is_cut = true;
        self.news |= CHANGE;
        self.hang_up();
    }

    pub(super) fn hang_up(&mut self) {
        if !std::mem::replace(&mut self.has_hung_up, true) {
            self.is_cut |= self.link.id.disconnect().is_err();
        }
    }

    pub(super) fn shutdown(&mut self, read: bool, write: bool) -> Result<()> {
        if self.has_ended() {
            return Err(Errno::ENOTCONN);
        }
        (self.read_shut, self.write_shut) = (self.read_shut || read, self.write_shut || write);
        if self.write_shut {
            self.machine.end(if self.read_shut { Ending::Disconnect } else { Ending::Shutdown });
        }
        self.progress();
        Ok(())
    }
}

impl Locked<'_> {
    /// Makes the socket a connection, whose completions the service thread watches.
    pub(super) fn become_connected(&mut self, mut connection: Connection) -> Result<()> {
        self.socket.service.watch(connection.link.completions.fd(), self.socket.token, 0)?;
        connection.link.completions.arm()?;
        connection.progress();
        self.role = Role::Connected(connection);
        self.schedule_keep_alive();
        Ok(())
    }

    /// Returns the listener, if the event ends the server's handshake.
    pub(in crate::rsocket) fn on_connection_event(
        &mut self,
        event: rdma_cm_event_type,
    ) -> Option<Token> {
        let Role::Connected(connection) = &mut self.role else { return None };
        if matches!(event, RDMA_CM_EVENT_ADDR_CHANGE | RDMA_CM_EVENT_TIMEWAIT_EXIT) {
            return None;
        }
        let listener = connection.listener.take();
        match event {
            RDMA_CM_EVENT_ESTABLISHED => connection.progress(),
            RDMA_CM_EVENT_DISCONNECTED => {
                connection.drain();
                connection.lose_peer();
            }
            _ => {
                connection.drain();
                connection.abort(Errno::ECONNRESET);
            }
        }
        if listener.is_some() && event != RDMA_CM_EVENT_ESTABLISHED {
            self.finish();
        }
        listener
    }
}
