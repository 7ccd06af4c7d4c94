//! A socket as `rdmacm ss` shows it. The command has the rest from the kernel.

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use os::status::{self, Entry};
use os::thread::as_library;
use os::time::now_ms;
use proto::migration::{Migration, Phase};
use proto::status::{Kind, State};
use rdmacm::internal::cm::Route;

use crate::hidden;
use crate::reason::Reason;
use crate::sys::process;
use crate::sys::signals::critical;
use crate::usage::Direction;

#[derive(Default)]
pub struct Listing {
    entry: Entry,
    /// A bit for each reason that has been counted since the last move.
    counted: AtomicU64,
}

impl Listing {
    /// It is also due in a forked child, whose counts begin at zero.
    #[inline]
    pub fn open(&self, fd: c_int, is_relayed: bool) {
        if status::needs_opening() && process::is_owner() {
            critical(|_| as_library(|| status::open_for_preload(hidden::adopt)));
        }
        self.entry.open();
        self.entry.kind.store(Kind::Preloaded as u8, Relaxed);
        self.entry.active_at.store(now_ms(), Relaxed);
        self.set_fd(fd);
        self.entry.set_state(if is_relayed { State::Relayed } else { State::Kernel });
    }

    #[inline]
    pub fn set_fd(&self, fd: c_int) {
        self.entry.fd.store(fd.cast_unsigned(), Relaxed);
    }

    pub fn set_relayed(&self) {
        self.entry.set_state(State::Relayed);
    }

    /// For the bytes of a call that has moved some.
    #[inline]
    pub fn count(&self, direction: Direction, count: usize, is_client: bool) {
        let (record, is_out) = (&*self.entry, direction == Direction::Out);
        if is_out { &record.sent } else { &record.received }.fetch_add(count as u64, Relaxed);
        record.awaits_reply.store((is_out && is_client).into(), Relaxed);
        record.active_at.store(now_ms(), Relaxed);
    }

    #[inline]
    pub fn set_reason(&self, reason: Reason) {
        let bit = 1 << (reason.code() % 64);
        let counts = reason.is_fall_back() && self.counted.fetch_or(bit, Relaxed) & bit == 0;
        status::note_reason(&self.entry, reason.text(), counts);
    }

    pub fn set_link(&self, route: &Route, pinned: usize) {
        let (record, names) = (&*self.entry, route.names());
        record.serial.store(names.serial, Relaxed);
        record.device.store(names.port.as_ref().map_or(&[], |(device, _)| device.as_bytes()));
        record.port.store(route.port(), Relaxed);
        record.qp.store(route.qp_path().qp, Relaxed);
        record.peer_qp.store(route.qp_path().peer_qp, Relaxed);
        record.pinned.store(pinned as u64, Relaxed);
    }

    pub fn drop_link(&self) {
        self.entry.pinned.store(0, Relaxed);
    }

    /// `unposted` bytes wait in the ring for the peer to read.
    #[inline]
    pub fn follow(&self, machine: &Migration, unposted: u64) {
        let (record, is_on_rdma) = (&*self.entry, machine.phase() == Phase::Rdma);
        if is_on_rdma && record.is_on_rdma.load(Relaxed) == 0 {
            status::count_move();
            self.counted.store(0, Relaxed);
        }
        record.is_on_rdma.store(is_on_rdma.into(), Relaxed);
        record.unsent.store(unposted, Relaxed);
        record.unread.store(machine.readable(), Relaxed);
        let is_full = is_on_rdma && (unposted > 0 || machine.room() == 0);
        record.is_peer_full.store(is_full.into(), Relaxed);
    }

    pub fn end_session(&self) {
        let record = &*self.entry;
        [&record.is_on_rdma, &record.is_peer_full].iter().for_each(|flag| flag.store(0, Relaxed));
        [&record.unsent, &record.unread].iter().for_each(|count| count.store(0, Relaxed));
    }
}
