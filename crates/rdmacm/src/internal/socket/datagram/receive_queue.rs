//! The datagrams and the error that wait for a receive.

use std::collections::VecDeque;

use abi::Errno;
use proto::address::Address;

/// What a queued datagram counts as against the receive buffer, beside its bytes.
const OVERHEAD: usize = 256;

#[derive(Default)]
pub struct ReceiveQueue {
    datagrams: VecDeque<(Address, Vec<u8>)>,
    bytes: usize,
    /// A connected socket takes only this peer's datagrams.
    peer: Option<Address>,
    error: Option<Errno>,
    has_new_arrival: bool,
}

impl ReceiveQueue {
    pub fn peer(&self) -> Option<Address> {
        self.peer
    }

    pub fn set_peer(&mut self, peer: Option<Address>) {
        self.peer = peer;
    }

    /// As in UDP, the datagram is dropped if the queue has reached `limit` or memory is short.
    pub fn push(&mut self, from: Address, payload: &[u8], limit: usize) {
        let mut copy = Vec::new();
        if self.peer.is_none_or(|peer| peer.socket_addr() == from.socket_addr())
            && self.bytes < limit
            && self.datagrams.try_reserve(1).is_ok()
            && copy.try_reserve_exact(payload.len()).is_ok()
        {
            copy.extend_from_slice(payload);
            self.bytes += payload.len() + OVERHEAD;
            self.datagrams.push_back((from, copy));
            self.has_new_arrival = true;
        }
    }

    pub fn front(&self) -> Option<(&Address, &[u8])> {
        self.datagrams.front().map(|(from, payload)| (from, payload.as_slice()))
    }

    pub fn pop(&mut self) {
        if let Some((_, payload)) = self.datagrams.pop_front() {
            self.bytes -= payload.len() + OVERHEAD;
        }
    }

    /// Whether a datagram has come since the last call.
    pub fn take_new_arrival(&mut self) -> bool {
        std::mem::take(&mut self.has_new_arrival)
    }

    pub fn has_error(&self) -> bool {
        self.error.is_some()
    }

    pub fn set_error(&mut self, error: Errno) {
        self.error = Some(error);
    }

    pub fn take_error(&mut self) -> Option<Errno> {
        self.error.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sender(port: u16) -> Address {
        Address::from_ip([192, 0, 2, 1].into(), port)
    }

    #[test]
    fn even_empty_datagrams_fill_the_queue() {
        let mut queue = ReceiveQueue::default();
        let mut is_taken = |pops| {
            if pops {
                queue.pop();
            }
            queue.push(sender(1), &[], 2 * OVERHEAD);
            queue.take_new_arrival()
        };
        assert_eq!([false, false, false, true].map(&mut is_taken), [true, true, false, true]);
    }

    #[test]
    fn a_connected_socket_hears_only_its_peer() {
        let mut queue = ReceiveQueue::default();
        queue.set_peer(Some(sender(2)));
        queue.push(sender(1), b"stranger", usize::MAX);
        queue.push(sender(2), b"peer", usize::MAX);
        assert_eq!(queue.front().map(|(_, payload)| payload), Some(&b"peer"[..]));
    }
}
