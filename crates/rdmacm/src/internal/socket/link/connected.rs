//! The QP and memory of one connection, and turning the protocol's work into verbs.

use std::os::fd::RawFd;
use std::sync::atomic::{Ordering, fence};

use abi::cma::{RDMA_MAX_INIT_DEPTH, RDMA_MAX_RESP_RES};
use abi::verbs::*;
use abi::{Errno, Result};
use proto::stream::wire::{Extent, Hello, IOMAP_SIZE, Iomap, OFFER_SIZE, OFFER_SLOTS};
use proto::stream::{Machine, Outbound, Payload, Receipt, Work};
use verbs::{Completion, CompletionQueue, Destination, Outcome, Pd, QpKind, Request};
use zerocopy::{FromZeros, IntoBytes};

use super::queues::{IdQp, create_region, max_queue_depth};
use super::receive_memory::ReceiveMemory;
use super::send_memory::SendMemory;
use crate::internal::cm::Offer;
use crate::internal::diagnose;
use crate::internal::socket::options::Sizes;
use crate::internal::socket::reactor::{Handle, LentCq, SharedId};

/// Small sends are merged, so a deeper send queue would only cost memory.
const SEND_QUEUE: u32 = 63;
/// Credits return as messages arrive, so these are enough.
const CREDITS: u32 = 95;
/// With what follows them in their regions, the first rings come to 16 and 24 KiB.
const FIRST_SEND_RING: u32 = 13 * 1024;
const FIRST_RECEIVE_RING: u32 = 24 * 1024 - 64;
/// Receives beyond the credits, for the messages that need none.
const SPARE_RECEIVES: u32 = 32;

/// Each unfinished work has scratch memory: room for a table entry, then for a message.
const SCRATCH_SIZE: usize = 32;
const WORD: usize = size_of::<u32>();
/// In a completion's id, beside the receive's slot. Otherwise the id is a receipt.
const RECEIVE: u64 = 1 << 63;
/// Beside a receipt's two counts.
const READ: u64 = 1 << 62;

/// The QP is dropped first, so that the adapter is done with the memory.
pub struct Link {
    qp: IdQp,
    cq: LentCq,
    /// Its base also has the scratch memory, and on iWARP a slot for each receive.
    pub outbound: SendMemory,
    /// All that the peer can reach. Its base also has our table, and a byte for probes to read into.
    pub inbound: ReceiveMemory,
    /// The connection's own, so that no other peer can reach its memory by guessing a key.
    pd: Pd,
    hello: Hello,
    send_bytes: u32,
    work_limit: u32,
    is_iwarp: bool,
    is_software: bool,
    can_await: bool,
    scratch_at: usize,
    slots_at: usize,
    next_scratch: usize,
}

pub enum Completed {
    Work(Receipt),
    /// The slot is to be posted again.
    Message {
        word: u32,
        slot: u64,
    },
    /// A receive that holds no message of this protocol.
    Foreign,
    /// With one of `IBV_WC_*`.
    Failed {
        status: u32,
        is_receive: bool,
    },
}

impl Link {
    /// It makes several control verbs, as does dropping it.
    pub fn new(owner: Handle, id: &SharedId, sizes: Sizes) -> diagnose::Result<Self> {
        let device = id.device().ok_or(Errno::ENODEV)?;
        let is_iwarp = device.transport() == IBV_TRANSPORT_IWARP;
        let deepest = max_queue_depth(&device);
        let sends = sizes.send_queue.unwrap_or(SEND_QUEUE).min(deepest);
        let credits = sizes.receive_queue.unwrap_or(CREDITS);
        let receives = (credits + SPARE_RECEIVES).min(deepest);
        let credits = credits.min(receives - SPARE_RECEIVES.min(receives / 2));
        let work_limit = if is_iwarp { sends / 2 } else { sends };

        let send_ring = sizes.send_bytes.min(FIRST_SEND_RING);
        let receive_ring = sizes.receive_bytes.min(FIRST_RECEIVE_RING);
        let scratch_at = (send_ring as usize).next_multiple_of(SCRATCH_SIZE);
        let slots_at = scratch_at + work_limit as usize * SCRATCH_SIZE;
        let slots_size = if is_iwarp { receives as usize * WORD } else { 0 };
        let table_at = (receive_ring as usize).next_multiple_of(OFFER_SIZE);
        let table_size =
            OFFER_SLOTS as usize * OFFER_SIZE + usize::from(sizes.iomap_slots) * IOMAP_SIZE;

        let remote_access =
            IBV_ACCESS_REMOTE_WRITE | if is_iwarp { IBV_ACCESS_REMOTE_READ } else { 0 };
        let cap = ibv_qp_cap {
            max_send_wr: sends,
            max_recv_wr: receives,
            max_inline_data: sizes.inline,
            ..FromZeros::new_zeroed()
        };

        device.prepare_for_queues();
        let pd = Pd::new(device.context())?;
        let inbound = create_region(id, &pd, table_at + table_size + 1, remote_access)?;
        let outbound = create_region(id, &pd, slots_at + slots_size, 0)?;
        let cq = owner.reactor().lend_cq(device.context(), sends + receives)?;
        let link = Self {
            qp: IdQp::new(id, &pd, &cq, QpKind::Reliable, cap)?,
            hello: Hello {
                big_endian: cfg!(target_endian = "big"),
                credits: credits as u16,
                iomap_slots: sizes.iomap_slots,
                answers_reads: is_iwarp,
                greets: is_iwarp,
                table: inbound.remote(table_at, OFFER_SLOTS),
                first_offer: inbound.remote(0, receive_ring),
                capacity: Some(sizes.receive_bytes),
            },
            can_await: device.can_await(cq.channel()),
            cq,
            outbound: SendMemory::new(outbound, send_ring),
            inbound: ReceiveMemory::new(inbound, receive_ring),
            pd,
            send_bytes: sizes.send_bytes,
            work_limit,
            is_iwarp,
            is_software: device.is_software(),
            scratch_at,
            slots_at,
            next_scratch: 0,
        };
        link.post_receives(0..receives.into())?;
        Ok(link)
    }

    pub fn hello(&self) -> &Hello {
        &self.hello
    }

    /// The bytes of its buffers, in whole pages.
    pub fn pinned(&self) -> usize {
        self.inbound.pinned() + self.outbound.pinned()
    }

    pub fn pd(&self) -> &Pd {
        &self.pd
    }

    /// iWARP has no immediate data, so there a message is a send of its own.
    #[inline]
    pub fn is_iwarp(&self) -> bool {
        self.is_iwarp
    }

    #[inline]
    pub fn is_software(&self) -> bool {
        self.is_software
    }

    /// Whether a thread can block on the completion channel.
    #[inline]
    pub fn can_await(&self) -> bool {
        self.can_await
    }

    /// The protocol's state for a new connection with `peer` over this link.
    pub fn machine(&self, peer: Hello) -> Machine {
        let outbound = Outbound::new(self.outbound.first_size(), self.send_bytes);
        Machine::new(self.hello, peer, outbound, self.work_limit)
    }

    pub fn offer<'a>(&self, is_client: bool, private_data: &'a [u8]) -> Offer<'a> {
        // On iWARP either end probes with a read, and some devices open a connection with one.
        // A server takes what it is asked for.
        let (initiator_depth, responder_resources) = if is_client {
            (self.is_iwarp.into(), self.is_iwarp.into())
        } else {
            (RDMA_MAX_INIT_DEPTH, RDMA_MAX_RESP_RES)
        };
        Offer {
            private_data,
            initiator_depth,
            responder_resources,
            flow_control: 1,
            retry_count: 7,
            rnr_retry_count: 7,
            ..Offer::default()
        }
    }

    /// The completion channel.
    pub fn channel(&self) -> RawFd {
        self.cq.fd()
    }

    /// Has the reactor tell `owner` of each completion event, and asks for the first.
    pub fn watch(&mut self, owner: Handle) -> Result<()> {
        owner.listen_to(self.channel())?;
        self.cq.arm()
    }

    #[inline]
    pub fn cq(&self) -> &CompletionQueue {
        &self.cq
    }

    #[inline]
    pub fn cq_mut(&mut self) -> &mut CompletionQueue {
        &mut self.cq
    }

    fn slot_at(&self, slot: u64) -> usize {
        self.slots_at + slot as usize * WORD
    }

    pub fn post_receives(&self, slots: impl Iterator<Item = u64>) -> Result<()> {
        let buffer =
            |slot| self.is_iwarp.then(|| self.outbound.base().local(self.slot_at(slot), WORD));
        self.qp.post_receives(slots.map(|slot| (RECEIVE | slot, buffer(slot))))
    }

    /// `swaps` says that the peer reads memory in the other byte order.
    pub fn post(&mut self, work: Work, swaps: bool) -> Result<()> {
        let scratch = self.scratch_at + self.next_scratch * SCRATCH_SIZE;
        let next = self.next_scratch + 1;
        self.next_scratch = if next < self.work_limit as usize { next } else { 0 };
        let staged = |at: usize, bytes: &[u8]| {
            self.outbound.base().write(at, bytes);
            Some(self.outbound.base().local(at, bytes.len()))
        };
        let data = match &work.payload {
            Payload::None => None,
            Payload::Read => Some(self.inbound.base().local(self.inbound.base().length() - 1, 1)),
            Payload::Ring(span) => Some(self.outbound.ring().local(span.offset, span.length)),
            Payload::Offer(offer) => staged(scratch, offer.as_bytes()),
            Payload::Iomap(map) => staged(scratch, map.as_bytes()),
        };

        let id = work.receipt.map(|it| u64::from(it.works) << 32 | u64::from(it.ring_bytes));
        if work.payload == Payload::Read {
            let read = Request { data, to: Destination::Read(work.target) };
            return self.qp.post(id.map(|id| id | READ), [read]);
        }
        let write = |immediate| Request { data, to: Destination::Memory(work.target, immediate) };
        let word = work.message.map(|it| it.encode());
        let Some(word) = word.filter(|_| self.is_iwarp) else {
            return self.qp.post(id, [write(word)]);
        };
        let word = if swaps { word.swap_bytes() } else { word };
        let message =
            Request { data: staged(scratch + IOMAP_SIZE, word.as_bytes()), to: Destination::Queue };
        match data {
            // Soft-iWARP lends TCP the pages of a write that has no completion, and then reports the
            // message's while TCP still reads them. An empty receipt has it copy them.
            Some(_) if self.is_software && matches!(work.payload, Payload::Ring(_)) => {
                self.qp.post(Some(0), [write(None)]).and_then(|()| self.qp.post(id, [message]))
            }
            Some(_) => self.qp.post(id, [write(None), message]),
            None => self.qp.post(id, [message]),
        }
    }

    #[inline]
    pub fn interpret(&self, Completion { id, outcome }: Completion) -> Completed {
        let (is_receive, slot) = (id & RECEIVE != 0, id & !RECEIVE);
        match outcome {
            Outcome::Failed(status) => Completed::Failed { status, is_receive },
            _ if !is_receive => Completed::Work(Receipt {
                works: ((id & !READ) >> 32) as u32,
                ring_bytes: id as u32,
                is_read: id & READ != 0,
            }),
            Outcome::Received { immediate: Some(word), .. } => Completed::Message { word, slot },
            Outcome::Received { length, .. } if self.is_iwarp && length as usize == WORD => {
                Completed::Message { word: self.outbound.base().load(self.slot_at(slot)), slot }
            }
            _ => Completed::Foreign,
        }
    }

    fn table_at(&self) -> usize {
        (self.hello.table.address - self.hello.first_offer.address) as usize
    }

    /// Copies an offer out of our table and clears its slot. An empty slot gives no length.
    pub fn take_offer(&self, slot: usize) -> Extent {
        let at = self.table_at() + slot * OFFER_SIZE;
        // The peer may be writing it now, ahead of its message. The length lands last.
        if self.inbound.base().load::<Extent>(at).length == 0 {
            return Extent::default();
        }
        fence(Ordering::Acquire);
        let offer = self.inbound.base().load(at);
        self.inbound.base().write(at, Extent::default().as_bytes());
        offer
    }

    pub fn peer_iomap(&self, slot: usize) -> Iomap {
        self.inbound
            .base()
            .load(self.table_at() + OFFER_SLOTS as usize * OFFER_SIZE + slot * IOMAP_SIZE)
    }
}
