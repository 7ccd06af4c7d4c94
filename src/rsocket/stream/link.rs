//! The QP and memory of one connection, and turning the protocol's work into verbs.

use std::sync::atomic::{Ordering, fence};

use zerocopy::{FromZeros, IntoBytes};

use crate::abi::cma::{RDMA_MAX_INIT_DEPTH, RDMA_MAX_RESP_RES, rdma_conn_param};
use crate::abi::verbs::*;
use crate::abi::{Errno, Result};
use crate::cm::explain;
use crate::cm::id::{Id, Tentative};
use crate::proto::stream::wire::{Extent, Hello, IOMAP_SIZE, Iomap, OFFER_SIZE, OFFER_SLOTS};
use crate::proto::stream::{Payload, Receipt, Work};
use crate::rsocket::options::Sizes;
use crate::sys::memory::{Exposed, Handle, Owned};
use crate::verbs::{Completions, Destination, Region, Request};

/// Small sends are merged, so a deeper send queue would only cost memory.
const SEND_QUEUE: u32 = 63;
/// Receives beyond the credits, for the messages that need none.
const SPARE_RECEIVES: u32 = 32;

/// Each unfinished work has a note: room for a table entry, then for a message.
const NOTE_SIZE: usize = 32;
const WORD: usize = size_of::<u32>();
/// In a completion's id, beside the receive's slot. Otherwise the id is a receipt.
const RECEIVE: u64 = 1 << 63;

/// The members are dropped in this order, the QP first and its domain last.
pub struct Link {
    pub id: Tentative,
    pub completions: Completions,
    /// The send ring, the notes, and on iWARP a slot for each receive.
    pub outbound: Region,
    /// The receive ring and our table: all that the peer can write.
    pub inbound: Region,
    /// The connection's own, so that no other peer can reach its memory by guessing a key.
    pub pd: Owned<ibv_pd>,
    pub hello: Hello,
    pub send_ring: u32,
    pub work_limit: u32,
    /// iWARP has no immediate data, so there a message is a send of its own.
    pub is_iwarp: bool,
    notes_at: usize,
    slots_at: usize,
    next_note: usize,
    inline_limit: u32,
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

/// Makes a QP for `id` whose work completes in `completions`. Returns its inline limit.
pub fn create_qp(
    id: &Id,
    pd: Option<Handle<ibv_pd>>,
    completions: &Completions,
    cap: ibv_qp_cap,
) -> Result<u32> {
    let (cq, qp_type) = (completions.cq().as_ptr(), id.public.qp_type().get());
    let create = |cap| {
        let attr = Exposed::new(ibv_qp_init_attr {
            send_cq: cq,
            recv_cq: cq,
            cap,
            qp_type,
            ..FromZeros::new_zeroed()
        });
        id.create_qp(pd, &attr).map(|()| attr.get().cap.max_inline_data)
    };
    let cap = ibv_qp_cap { max_send_sge: 1, max_recv_sge: 1, ..cap };
    // Devices do not publish their inline limit, and we can do without.
    match create(cap) {
        Err(Errno::EINVAL) if cap.max_inline_data > 0 => {
            create(ibv_qp_cap { max_inline_data: 0, ..cap })
        }
        result => result,
    }
}

/// As [`Region::new`], with a shortage explained.
pub fn create_region(
    id: &Id,
    pd: Handle<ibv_pd>,
    length: usize,
    peer_writes: bool,
) -> Result<Region> {
    Region::new(pd, length, peer_writes).map_err(|error| match error {
        // The kernel says EPERM when the limit is zero.
        Errno::ENOMEM | Errno::EPERM => {
            explain::out_of_memory(format_args!("{id}: cannot register a socket buffer"), length);
            Errno::ENOMEM
        }
        _ => error,
    })
}

impl Link {
    pub fn new(id: Tentative, sizes: Sizes) -> Result<Self> {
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

        let pd = device.context().alloc_pd()?;
        let inbound = create_region(&id, pd.handle(), table_at + table_size, true)?;
        let mut link = Self {
            outbound: create_region(&id, pd.handle(), slots_at + slots_size, false)?,
            completions: Completions::new(device.context(), sends + receives)?,
            hello: Hello {
                big_endian: cfg!(target_endian = "big"),
                credits: sizes.receive_queue.min(receives) as u16,
                iomap_slots: sizes.iomap_slots,
                table: inbound.remote(table_at, OFFER_SLOTS),
                first_offer: inbound.remote(0, sizes.receive_bytes),
            },
            id,
            inbound,
            pd,
            send_ring: sizes.send_bytes,
            work_limit,
            is_iwarp,
            notes_at,
            slots_at,
            next_note: 0,
            inline_limit: 0,
        };
        let cap = ibv_qp_cap {
            max_send_wr: sends,
            max_recv_wr: receives,
            max_inline_data: sizes.inline,
            ..FromZeros::new_zeroed()
        };
        link.inline_limit = create_qp(&link.id, Some(link.pd.handle()), &link.completions, cap)?;
        link.post_receives(0..receives.into())?;
        Ok(link)
    }

    pub fn conn_param(&self, is_client: bool) -> rdma_conn_param {
        // Some iWARP devices open a connection with a read; a server takes what it is asked for.
        let (initiator_depth, responder_resources) = if is_client {
            (self.is_iwarp.into(), 0)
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

    fn qp(&self) -> Result<Handle<ibv_qp>> {
        self.id.public.qp().get().ok_or(Errno::ENOTCONN)
    }

    fn slot_at(&self, slot: u64) -> usize {
        self.slots_at + slot as usize * WORD
    }

    pub fn post_receives(&self, slots: impl Iterator<Item = u64>) -> Result<()> {
        let buffer = |slot| self.is_iwarp.then(|| self.outbound.local(self.slot_at(slot), WORD));
        self.qp()?.post_receives(slots.map(|slot| (RECEIVE | slot, buffer(slot))))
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
            Payload::Ring(span) => Some(self.outbound.local(span.offset, span.length)),
            Payload::Offer(offer) => noted(note, offer.as_bytes()),
            Payload::Iomap(map) => noted(note, map.as_bytes()),
        };

        let id = work.receipt.map(|it| u64::from(it.works) << 32 | u64::from(it.ring_bytes));
        let (qp, word) = (self.qp()?, work.message.map(|it| it.encode()));
        let Some(word) = word.filter(|_| self.is_iwarp) else {
            return qp.post(
                id,
                self.inline_limit,
                [Request { data, to: Destination::Memory(work.target, word) }],
            );
        };
        let word = if swaps { word.swap_bytes() } else { word };
        let message =
            Request { data: noted(note + IOMAP_SIZE, word.as_bytes()), to: Destination::Queue };
        match data {
            Some(_) => qp.post(
                id,
                self.inline_limit,
                [Request { data, to: Destination::Memory(work.target, None) }, message],
            ),
            None => qp.post(id, self.inline_limit, [message]),
        }
    }

    /// What a successful completion means.
    pub fn interpret(&self, completion: &ibv_wc) -> Completed {
        let slot = completion.wr_id & !RECEIVE;
        if completion.wr_id & RECEIVE == 0 {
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
