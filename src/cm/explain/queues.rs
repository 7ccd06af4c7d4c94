//! Queues and registrations that a device refuses.

use std::fmt;

use super::remedy;
use crate::cm::id::Id;
use abi::Errno;
use abi::verbs::ibv_qp_cap;
use os::locked_memory_limit;
use os::log::{investigate, warning};

#[derive(Clone, Copy)]
pub enum Queue {
    Cq,
    Qp,
    Srq,
}

pub fn uncreated_qp(id: &Id, cap: ibv_qp_cap, error: Errno) {
    uncreated(id, Queue::Qp, cap.max_send_wr.max(cap.max_recv_wr), error);
}

pub fn uncreated(id: &Id, queue: Queue, entries: u32, error: Errno) {
    investigate(|| {
        let limits = id.public.verbs().get().and_then(|context| context.query_device().ok());
        let (name, limit) = match queue {
            Queue::Cq => ("a CQ", limits.map(|limits| limits.max_cqe)),
            Queue::Qp => ("a QP", limits.map(|limits| limits.max_qp_wr)),
            Queue::Srq => ("an SRQ", limits.map(|limits| limits.max_srq_wr)),
        };
        let failure = format_args!("{id}: cannot create {name}");
        match (error, limit) {
            (_, Some(limit)) if entries > limit.cast_unsigned() => warning!(
                "{failure}: a depth of {entries} is over the device's limit of {limit}; lower it"
            ),
            // An entry takes about a cache line on real adapters.
            (Errno::ENOMEM, _) => out_of_memory(failure, (entries as usize).saturating_mul(64)),
            _ if error.is_shortage() => warning!("{failure}: {error}; {}", remedy(error)),
            _ => warning!("{failure}: {error}; check its attributes against \"ibv_devinfo -v\""),
        }
    });
}

/// For ENOMEM from a verb that pins about `bytes`.
pub fn out_of_memory(failure: fmt::Arguments<'_>, bytes: usize) {
    investigate(|| match locked_memory_limit() {
        Some(limit) => warning!(
            "{failure}: it needs about {bytes} more bytes of locked memory, and the limit is {limit}; raise it (ulimit -l)"
        ),
        None => warning!(
            "{failure}: the host or the device lacks about {bytes} bytes; free some, or use smaller queues"
        ),
    });
}
