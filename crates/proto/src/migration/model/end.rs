//! One end: a program, and the owner that runs the real machine for it.

use super::search::Violation;
use super::tcp::{Segment, Socket, TAG};
use crate::migration::wire::{FRAME_SIZE, Frame, Message, Parsed};
use crate::migration::{Effects, Evidence, Facts, Migration, Phase, Role, Route, Wish};

/// Of the bytes that the leader has sent, and of the follower's.
pub const DIGESTS: [u32; 2] = [10, 20];

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub enum Program {
    #[default]
    Running,
    ShuttingDown,
    HandingOver,
    Closing {
        has_zero_linger: bool,
    },
    Gone,
}

/// The facts that depend on a clock, or on other threads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sample {
    Plain,
    NoCallUnderWay,
    Fresh,
    Quiet,
}

#[derive(Clone, Debug, Default, Hash)]
pub struct End {
    pub is_follower: bool,
    pub program: Program,
    pub sent: u8,
    pub read: u8,
    pub socket: Socket,

    pub may_link: bool,
    pub machine: Option<Migration>,
    /// The owner is in its loop of steps, so the program's calls wait.
    pub is_stepping: bool,
    /// What the latest step has asked for, and whether bytes were kept before it.
    pub pending: Option<(Effects, bool)>,

    pub has_link: bool,
    /// The peer's messages that are on their way, each with its bytes.
    pub inbox: Vec<(Message, Vec<u8>)>,
    pub send_ring: Vec<u8>,
    pub receive_ring: Vec<u8>,
    pub posted: u64,
    pub reported: u64,
}

impl End {
    pub fn phase(&self) -> Phase {
        self.machine.as_ref().map_or(Phase::Tcp, Migration::phase)
    }

    pub fn send_route(&self) -> Route {
        self.machine.as_ref().map_or(Route::Kernel, Migration::send_route)
    }

    pub fn receive_route(&self) -> Route {
        self.machine.as_ref().map_or(Route::Kernel, Migration::receive_route)
    }

    pub fn readable(&self) -> u64 {
        self.machine.as_ref().map_or(0, Migration::readable)
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.program, Program::Closing { .. } | Program::Gone)
    }

    pub fn can_read(&self) -> bool {
        self.readable() > 0
            || self.receive_route() == Route::Kernel && !self.socket.unread.is_empty()
    }

    pub fn sees_clean_end(&self) -> bool {
        self.socket.has_fin
            && self.socket.unread.is_empty()
            && self.receive_route() == Route::Kernel
    }

    pub fn link(&mut self, qps: [u32; 2]) {
        let role = if self.is_follower { Role::Follower } else { Role::Leader };
        self.machine = Some(Migration::new(role, TAG, Frame::Marker { qps, ring: (0, 0) }));
        (self.may_link, self.has_link) = (false, true);
    }

    pub fn drop_link(&mut self) {
        (self.may_link, self.has_link, self.posted, self.reported) = (false, false, 0, 0);
        self.inbox.clear();
        self.receive_ring.clear();
    }

    pub fn tell(&mut self, event: impl FnOnce(&mut Migration)) {
        self.machine.as_mut().map(event);
    }

    pub fn leave(&mut self, wish: Wish, program: Program) {
        self.tell(|machine| machine.leave(wish));
        (self.may_link, self.program) = (false, program);
    }

    pub fn send(&mut self) {
        match self.send_route() {
            Route::Undecided => return self.tell(|machine| machine.leave(Wish::Stay)),
            Route::Kernel => self.socket.write(Segment::Byte(self.sent + 1)),
            Route::Ring => {
                self.send_ring.push(self.sent + 1);
                self.tell(|machine| machine.send(1));
            }
        }
        self.sent += 1;
    }

    pub fn read(&mut self) -> Result<(), Violation> {
        let segment = match &mut self.machine {
            Some(machine) if machine.readable() > 0 => {
                let byte = self.receive_ring.get(machine.consumed() as usize);
                machine.consume(1);
                Segment::Byte(*byte.ok_or("a program reads a ring that is gone")?)
            }
            _ => self.socket.unread.remove(0),
        };
        self.read += 1;
        match segment {
            Segment::Byte(byte) if byte == self.read => Ok(()),
            Segment::Byte(_) => Err("a byte is lost, doubled or out of order"),
            _ => Err("a program reads a frame"),
        }
    }

    pub fn take_message(&mut self, message: Message, bytes: &[u8]) {
        let posted = self.posted;
        self.receive_ring.extend(bytes);
        self.tell(|machine| machine.on_message(message, posted));
    }

    /// The machine after its next step, if it has one.
    pub fn next_step(&self, sample: Sample) -> Option<(Migration, Effects)> {
        let mut machine = self.machine?;
        let (unread, own) = (self.socket.peek(), usize::from(self.is_follower));
        let effects = machine.step(&Facts {
            has_ended: self.socket.has_fin || self.socket.has_error,
            head: &unread[..unread.len().min(2 * FRAME_SIZE)],
            unread: unread.len() as u64,
            arrived: self.socket.arrived,
            written: (sample == Sample::NoCallUnderWay).then_some(self.socket.written),
            evidence: Evidence {
                digests: [Some(DIGESTS[own]), Some(DIGESTS[1 - own])],
                ..Evidence::default()
            },
            is_fresh: sample == Sample::Fresh,
            is_quiet: sample == Sample::Quiet,
        })?;
        Some((machine, effects))
    }

    pub fn step(&mut self, sample: Sample) -> Result<(), Violation> {
        let (machine, mut effects) = self.next_step(sample).unwrap();
        // It would only take the socket's error away.
        effects.write = effects.write.filter(|_| !self.socket.has_error);
        if self.machine == Some(machine) {
            return Err("the steps never end");
        }
        self.pending = Some((effects, self.send_route() == Route::Ring));
        (self.machine, self.is_stepping) = (Some(machine), true);
        Ok(())
    }

    pub fn apply_effects(&mut self, peer: &mut Self) -> Result<(), Violation> {
        let (mut effects, _) = self.pending.take().unwrap();
        if effects.write.is_some() && self.socket.has_error {
            effects = self.machine.as_mut().unwrap().fail();
        }
        if let Some(write) = effects.write {
            if self.socket.is_shut {
                return Err("a write follows the FIN");
            }
            if let Some(bytes) = write.frame {
                let Parsed::Frame(frame) = Frame::parse(&bytes, TAG) else {
                    return Err("a frame cannot be parsed");
                };
                self.socket.write(Segment::FrameStart(frame));
                self.socket.write(Segment::FrameRest(frame));
            }
            for &byte in &self.send_ring[write.start as usize..write.end as usize] {
                self.socket.write(Segment::Byte(byte));
            }
        }
        self.socket.discard(effects.discard)?;
        for message in effects.posts.into_iter().flatten() {
            self.post(peer, message, Vec::new());
        }
        if effects.resets {
            self.socket.reset();
        }
        Ok(())
    }

    fn post(&self, peer: &mut Self, message: Message, bytes: Vec<u8>) {
        if self.has_link && (peer.has_link || peer.may_link) {
            peer.inbox.push((message, bytes));
        }
    }

    /// What follows each event: another step, or else the posts and the end of a call's wait.
    pub fn settle(&mut self, peer: &mut Self) {
        self.forget_history();
        self.is_stepping = self.pending.is_some() || self.next_step(Sample::Plain).is_some();
        if self.is_stepping {
            return;
        }
        self.post_news(peer);
        match (self.program, self.phase()) {
            (Program::Closing { has_zero_linger }, Phase::Tcp | Phase::Closed) => {
                self.close(has_zero_linger);
            }
            (Program::HandingOver, Phase::Tcp) => self.program = Program::Running,
            (Program::ShuttingDown, _) if self.send_route() == Route::Kernel => {
                self.socket.shut_down();
                self.program = Program::Running;
            }
            _ => {}
        }
        if self.machine.is_some() && self.phase() == Phase::Tcp {
            self.forget_machine();
        }
    }

    /// Merges states that differ only in what can no longer matter.
    fn forget_history(&mut self) {
        self.machine = self.machine.map(Migration::without_history);
        while let Some(&(message, _)) = self.inbox.first().filter(|_| self.machine.is_some()) {
            let mut machine = self.machine.unwrap();
            machine.on_message(message, self.posted);
            if self.machine != Some(machine.without_history()) {
                break;
            }
            self.inbox.remove(0);
        }
        if self.machine.is_some() && self.send_route() != Route::Ring {
            (self.posted, self.reported) = (0, 0);
        }
    }

    /// At once, since a later post is the same as a slower link.
    fn post_news(&mut self, peer: &mut Self) {
        let Some(machine) = self.machine.filter(|it| it.peer_ring().is_some()) else { return };
        let bytes = self.send_ring[self.posted as usize..].to_vec();
        let (length, consumed) = (bytes.len() as u32, (machine.consumed() - self.reported) as u32);
        (self.posted, self.reported) = (machine.sent(), machine.consumed());
        if length > 0 {
            self.post(peer, Message::Data { length, consumed }, bytes);
        } else if consumed > 0 {
            self.post(peer, Message::Consumed(consumed), bytes);
        }
    }

    pub fn forget_machine(&mut self) {
        self.drop_link();
        self.send_ring.clear();
        (self.machine, self.pending, self.is_stepping) = (None, None, false);
    }

    pub fn close(&mut self, has_zero_linger: bool) {
        self.socket.close(has_zero_linger);
        self.program = Program::Gone;
        self.forget_machine();
    }

    /// The heir may take any time before its first step.
    pub fn pass_to_heir(&mut self) -> Result<(), Violation> {
        if let Some(machine) = &mut self.machine {
            *machine = Migration::resume(&machine.checkpoint()).ok_or("a checkpoint is refused")?;
        }
        self.drop_link();
        self.is_stepping = false;
        self.program = if self.machine.is_some() { Program::HandingOver } else { Program::Running };
        Ok(())
    }
}
