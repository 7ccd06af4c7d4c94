//! The QP and memory of one connection, and turning the protocol's work into verbs.

use std::sync::atomic::{Ordering, fence};

use zerocopy::{FromZeros, IntoBytes};

use crate::cm::device::Device;
use crate::cm::id::Id;
use crate::memory::Owned;
use crate::rsocket::options::Sizes;
use crate::rsocket::queues::{Qp, create_region};
use crate::rsocket::socket::Socket;
use crate::verbs::{Completions, Destination, Region, Request};
use abi::cma::{RDMA_MAX_INIT_DEPTH, RDMA_MAX_RESP_RES, rdma_conn_param};
use abi::verbs::*;
use abi::{Errno, Result};
use os::heap::Shared;
use proto::stream::wire::{Extent, Hello, IOMAP_SIZE, Iomap, OFFER_SIZE, OFFER_SLOTS};
use proto::stream::{Payload, Receipt, Work};

/// Small sends are merged, so a deeper send queue would only cost memory.
const SEND_QUEUE: u32 = 63;
/// Receives beyond the credits, for the messages that need none.
const SPARE_RECEIVES: u32 = 32;

/// Each unfinished work has a note: room for a table entry, then for a message.
const NOTE_SIZE: usize = 32;
const WORD: usize = size_of::<u32>();
/// In a completion's id, beside the receive's slot. Otherwise the id is a receipt.
const RECEIVE: u64 = 1 << 63;

/// A connection's own protection domain, so that no other peer can reach its memory by guessing a key.
pub struct Domain {
    pub pd: Owned<ibv_pd>,
    _device: Shared<Device>,
}

/// The members are dropped in this order, the QP first and its domain last.
pub struct Link {
    qp: Qp,
    pub completions: Completions,
    /// The send ring, the notes, and on iWARP a slot for each receive.
    pub outbound: Region,
    /// The receive ring, our table, and a byte for probes to read into: all that the peer can reach.
    pub inbound: Region,
    pub domain: Shared<Domain>,
    pub hello: Hello,
    pub send_ring: u32,
    pub work_limit: u32,
    /// iWARP has no immediate data, so there a message is a send of its own.
    pub is_iwarp: bool,
    pub is_software: bool,
    notes_at: usize,
    slots_at: usize,
    next_note: usize,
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
}

impl Link {
    /// It makes several control verbs, as does dropping it.
    pub fn new(id: &Shared<Id>, sizes: Sizes) -> Result<Self> {
        let device = id.device().ok_or(Errno::ENODEV)?;
        let is_iwarp = device.transport() == IBV_TRANSPORT_IWARP;
        let deepest = device.limits.max_qp_wr.min(device.limits.max_cqe / 2).cast_unsigned();
        let sends = sizes.send_queue.unwrap_or(SEND_QUEUE).min(deepest);
        let receives = (sizes.receive_queue + SPARE_RECEIVES).min(deepest);
        let work_limit = if is_iwarp { sends / 2 } else { sends };

        let notes_at = (sizes.send_bytes as usize).next_multiple_of(NOTE_SIZE);
        let slots_at = notes_at + work_limit as usize * NOTE_SIZE;
        let slots_size = if is_iwarp { receives as usize * WORD } else { 0 };
        let table_at = (sizes.receive_bytes as usize).next_multiple_of(OFFER_SIZE);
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

        let domain =
            Shared::new(Domain { pd: device.context().alloc_pd()?, _device: device.clone() })?;
        let pd = domain.pd.handle();
        let inbound = create_region(id, pd, table_at + table_size + 1, remote_access)?;
        let outbound = create_region(id, pd, slots_at + slots_size, 0)?;
        let completions = Completions::new(device.context(), sends + receives)?;
        let link = Self {
            qp: Qp::new(id, Some(pd), &completions, cap)?,
            hello: Hello {
                big_endian: cfg!(target_endian = "big"),
                credits: sizes.receive_queue.min(receives - SPARE_RECEIVES.min(receives / 2))
                    as u16,
                iomap_slots: sizes.iomap_slots,
                answers_reads: is_iwarp,
                table: inbound.remote(table_at, OFFER_SLOTS),
                first_offer: inbound.remote(0, sizes.receive_bytes),
            },
            completions,
            outbound,
            inbound,
            domain,
            send_ring: sizes.send_bytes,
            work_limit,
            is_iwarp,
            is_software: device.is_software(),
            notes_at,
            slots_at,
            next_note: 0,
        };
        link.post_receives(0..receives.into())?;
        Ok(link)
    }

    /// Has the reactor tell `socket` of the next completion.
    pub fn watch(&mut self, socket: &Socket) -> Result<()> {
        socket.service.watch(self.completions.fd(), socket.token, 0)?;
        self.completions.arm()
    }

    pub fn conn_param(&self, is_client: bool) -> rdma_conn_param {
        // On iWARP either end probes with a read, and some devices open a connection with one.
        // A server takes what it is asked for.
        let (initiator_depth, responder_resources) = if is_client {
            (self.is_iwarp.into(), self.is_iwarp.into())
        } else {
            (RDMA_MAX_INIT_DEPTH, RDMA_MAX_RESP_RES)
        };
        rdma_conn_param {
            initiator_depth,
            responder_resources,
            flow_control: 1,
            retry_count: 7,
            rnr_retry_count: 7,
            ..FromZeros::new_zeroed()
        }
    }

    fn slot_at(&self, slot: u64) -> usize {
        self.slots_at + slot as usize * WORD
    }

    pub fn post_receives(&self, slots: impl Iterator<Item = u64>) -> Result<()> {
        let buffer = |slot| self.is_iwarp.then(|| self.outbound.local(self.slot_at(slot), WORD));
        self.qp.post_receives(slots.map(|slot| (RECEIVE | slot, buffer(slot))))
    }

    /// `swaps` says that the peer reads memory in the other byte order.
    pub fn post(&mut self, work: Work, swaps: bool) -> Result<()> {
        let note = self.notes_at + self.next_note * NOTE_SIZE;
        self.next_note =
            if self.next_note + 1 < self.work_limit as usize { self.next_note + 1 } else { 0 };
        let noted = |at: usize, bytes: &[u8]| {
            self.outbound.write(at, bytes);
            Some(self.outbound.local(at, bytes.len()))
        };
        let data = match &work.payload {
            Payload::None => None,
            Payload::Read => Some(self.inbound.local(self.inbound.length() - 1, 1)),
            Payload::Ring(span) => Some(self.outbound.local(span.offset, span.length)),
            Payload::Offer(offer) => noted(note, offer.as_bytes()),
            Payload::Iomap(map) => noted(note, map.as_bytes()),
        };

        let id = work.receipt.map(|it| u64::from(it.works) << 32 | u64::from(it.ring_bytes));
        if work.payload == Payload::Read {
            return self.qp.post(id, [Request { data, to: Destination::Read(work.target) }]);
        }
        let word = work.message.map(|it| it.encode());
        let Some(word) = word.filter(|_| self.is_iwarp) else {
            return self
                .qp
                .post(id, [Request { data, to: Destination::Memory(work.target, word) }]);
        };
        let word = if swaps { word.swap_bytes() } else { word };
        let message =
            Request { data: noted(note + IOMAP_SIZE, word.as_bytes()), to: Destination::Queue };
        match data {
            Some(_) => self
                .qp
                .post(id, [Request { data, to: Destination::Memory(work.target, None) }, message]),
            None => self.qp.post(id, [message]),
        }
    }

    /// A failed completion has no opcode, so this goes by the id.
    pub fn is_receive(completion: &ibv_wc) -> bool {
        completion.wr_id & RECEIVE != 0
    }

    /// What a successful completion means.
    pub fn interpret(&self, completion: &ibv_wc) -> Completed {
        let slot = completion.wr_id & !RECEIVE;
        if !Self::is_receive(completion) {
            Completed::Work(Receipt {
                works: (completion.wr_id >> 32) as u32,
                ring_bytes: completion.wr_id as u32,
            })
        } else if completion.wc_flags & IBV_WC_WITH_IMM != 0 {
            Completed::Message { word: u32::from_be(completion.imm_data), slot }
        } else if self.is_iwarp && completion.byte_len as usize == WORD {
            Completed::Message { word: self.outbound.load(self.slot_at(slot)), slot }
        } else {
            Completed::Foreign
        }
    }

    fn table_at(&self) -> usize {
        (self.hello.table.address - self.hello.first_offer.address) as usize
    }

    /// Copies an offer out of our table and clears its slot. An empty slot gives no length.
    pub fn take_offer(&self, slot: usize) -> Extent {
        let at = self.table_at() + slot * OFFER_SIZE;
        // The peer may be writing it now, ahead of its message. The length lands last.
        if self.inbound.load::<Extent>(at).length == 0 {
            return Extent::default();
        }
        fence(Ordering::Acquire);
        let offer = self.inbound.load(at);
        self.inbound.write(at, Extent::default().as_bytes());
        offer
    }

    pub fn peer_iomap(&self, slot: usize) -> Iomap {
        self.inbound.load(self.table_at() + OFFER_SLOTS as usize * OFFER_SIZE + slot * IOMAP_SIZE)
    }
}
