//! The QP of a connection that moves, with its two rings.

use abi::verbs::{IBV_ACCESS_REMOTE_WRITE, ibv_qp_cap};
use abi::{Errno, Result};
use os::pages::Pages;
use proto::migration::wire::Message;
use proto::migration::{Flow, MAX_MESSAGES, Migration, Post, WINDOW};
use proto::stream::wire::Extent;
use rdmacm::internal::cm::Device;
use verbs::{
    Batch, CompletionChannel, CompletionQueue, Destination, Outcome, Pd, Qp, QpKind, QpRef, Region,
    Request,
};

/// Beyond the messages with data, there is room for bare acknowledgements.
const RECEIVES: u32 = MAX_MESSAGES as u32 + 32;
const SENDS: u32 = 128;
/// One send in so many has a completion, which frees the places of all.
const SIGNAL_EVERY: u32 = 32;
const INLINE: u32 = 64;

/// A link that is still being connected. It pins no buffer.
pub struct Queues {
    qp: Qp,
    cq: CompletionQueue,
    /// Its own, so that no other link's peer can reach the rings by guessing a key.
    pd: Pd,
}

impl Queues {
    /// The channel gives `token` for its events.
    pub fn new(device: &Device, channel: CompletionChannel, token: u32) -> Result<Self> {
        let pd = Pd::new(device.context())?;
        let cq = CompletionQueue::on(channel, SENDS + RECEIVES, token as usize)?;
        let (max_send_wr, max_recv_wr, max_inline_data) = (SENDS, RECEIVES, INLINE);
        let cap = ibv_qp_cap {
            max_send_wr,
            max_recv_wr,
            max_inline_data,
            max_send_sge: 1,
            max_recv_sge: 1,
        };
        Ok(Self { qp: device.create_qp(&pd, &cq, QpKind::Reliable, cap)?, cq, pd })
    }

    pub fn qp(&self) -> QpRef<'_> {
        self.qp.as_ref()
    }

    /// Due once the QP is in INIT.
    pub fn post_all_receives(&self) -> Result<()> {
        self.post_receives(RECEIVES)
    }

    #[inline]
    fn post_receives(&self, count: u32) -> Result<()> {
        self.qp.post_receives((0..count).map(|_| (0, None)))
    }

    pub fn register(&self, send_ring: Pages) -> Result<Rings> {
        let send = Region::local_only(&self.pd, send_ring)?;
        Ok(Rings {
            send,
            receive: Region::new(&self.pd, WINDOW as usize, IBV_ACCESS_REMOTE_WRITE)?,
        })
    }
}

pub struct Rings {
    send: Region,
    receive: Region,
}

/// The members are dropped in this order.
pub struct Link {
    queues: Queues,
    rings: Rings,
    flow: Flow,
    posted: u32,
    completed: u32,
    has_failed: bool,
}

impl Link {
    pub fn new(queues: Queues, rings: Rings) -> Self {
        Self { queues, rings, flow: Flow::default(), posted: 0, completed: 0, has_failed: false }
    }

    pub fn qp(&self) -> QpRef<'_> {
        self.queues.qp()
    }

    #[inline]
    pub fn receive_ring(&self) -> &Region {
        &self.rings.receive
    }

    pub fn pinned(&self) -> usize {
        self.rings.send.pinned() + self.rings.receive.pinned()
    }

    /// How many of the program's bytes have been posted.
    #[inline]
    pub fn posted(&self) -> u64 {
        self.flow.posted()
    }

    #[inline]
    fn check(&mut self, machine: &mut Migration, result: Result<()>) {
        if result.is_err() {
            self.has_failed = true;
            machine.lose_link();
        }
    }

    /// Asks for the next event, after one has been taken. Poll afterwards.
    #[inline]
    pub fn rearm(&mut self, machine: &mut Migration) {
        self.queues.cq.disarm();
        let result = if self.has_failed { Ok(()) } else { self.queues.cq.arm() };
        self.check(machine, result);
    }

    /// Gives the machine what has come. Returns whether any of that calls for a step.
    #[inline]
    pub fn poll(&mut self, machine: &mut Migration) -> bool {
        let (mut batch, mut receives, mut needs_step) = (Batch::default(), 0, false);
        let mut result = Ok(());
        for _ in 0..self.queues.cq.polls_to_empty() {
            result = result.and(self.queues.cq.poll(&mut batch));
            for completion in batch.iter() {
                match completion.outcome {
                    Outcome::Sent => self.completed = completion.id as u32,
                    Outcome::Received { immediate: Some(word), .. }
                        if let Some(message) = Message::decode(word) =>
                    {
                        receives += 1;
                        match message {
                            Message::Data { .. } => self.flow.count_message(),
                            Message::Consumed(_) => {}
                            _ => needs_step = true,
                        }
                        machine.on_message(message, self.flow.posted());
                    }
                    _ => result = Err(Errno::EIO),
                }
            }
            if !batch.is_full() {
                break;
            }
        }
        if receives > 0 && !self.has_failed {
            result = result.and_then(|()| self.queues.post_receives(receives));
        }
        self.check(machine, result);
        needs_step
    }

    /// Posts the bytes and acknowledgements that are due.
    #[inline]
    pub fn flush(&mut self, machine: &mut Migration, reports_all: bool) {
        let Some((address, key)) = machine.peer_ring() else { return };
        while self.posted.wrapping_sub(self.completed) < SENDS
            && !self.has_failed
            && let Some(post) = self.flow.next(machine, reports_all)
        {
            let result = self.post(post, Extent { address, key, length: 0 });
            self.check(machine, result);
        }
    }

    /// A write of no bytes needs no key.
    pub fn post_message(&mut self, machine: &mut Migration, message: Message) {
        if !self.has_failed {
            let result = self.post(Post { offset: 0, length: 0, message }, Extent::default());
            self.check(machine, result);
        }
    }

    #[inline]
    fn post(&mut self, post: Post, ring: Extent) -> Result<()> {
        self.posted = self.posted.wrapping_add(1);
        let id = self.posted.is_multiple_of(SIGNAL_EVERY).then_some(self.posted.into());
        let data =
            (post.length > 0).then(|| self.rings.send.local(post.offset, post.length as usize));
        let target = ring.part(post.offset as u64, post.length);
        let to = Destination::Memory(target, Some(post.message.encode()));
        self.queues.qp.post(id, [Request { data, to }])
    }
}
