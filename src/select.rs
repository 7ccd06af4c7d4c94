//! `rselect`, by way of `rpoll`.

use std::cell::Cell;
use std::ffi::c_ulong;
use std::time::Instant;

use abi::{Errno, Result};
use libc::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI};
use os::{cancel, heap};
use rdmacm::internal::socket::{self, has_passed};

use crate::descriptors;

/// For the read, write and exception sets: what to ask for, and what counts as an answer.
const MEANINGS: [(i16, i16); 3] =
    [(POLLIN, POLLIN | POLLHUP | POLLERR), (POLLOUT, POLLOUT | POLLERR), (POLLPRI, POLLPRI)];

/// The words of an `fd_set`; none for a null one. Programs may pass the same set twice.
pub type Bits<'a> = &'a [Cell<c_ulong>];

fn locate(bits: Bits<'_>, fd: i32) -> Option<(&Cell<c_ulong>, c_ulong)> {
    let fd = fd.cast_unsigned();
    Some((bits.get((fd / c_ulong::BITS) as usize)?, 1 << (fd % c_ulong::BITS)))
}

/// Looks at the descriptors below `count`. A cancellation point.
pub fn select(count: i32, sets: [Bits<'_>; 3], deadline: Option<Instant>) -> Result<usize> {
    let entries = (0..count).filter_map(|fd| {
        let asked = sets
            .iter()
            .zip(MEANINGS)
            .filter(|(set, _)| locate(set, fd).is_some_and(|(word, bit)| word.get() & bit != 0));
        let events = asked.fold(0, |events, (_, (question, _))| events | question);
        (events != 0).then_some(libc::pollfd { fd, events, revents: 0 })
    });
    let answers = |entry: &libc::pollfd| {
        MEANINGS
            .map(|(question, answer)| entry.events & question != 0 && entry.revents & answer != 0)
    };

    cancel::owning(heap::collect(entries)?, |entries| {
        loop {
            socket::poll(entries, deadline, descriptors::target)?;
            if entries.iter().any(|entry| entry.revents & POLLNVAL != 0) {
                return Err(Errno::EBADF);
            }
            if entries.iter().flat_map(answers).any(|yes| yes) || has_passed(deadline) {
                break;
            }
            // Only hang-ups that these sets do not report. They would end every wait at once.
            entries.retain(|entry| entry.revents == 0);
        }
        for word in sets.into_iter().flatten() {
            word.set(0);
        }
        let mut ready = 0;
        for entry in entries.iter() {
            let answered = sets.iter().zip(answers(entry)).filter(|&(_, yes)| yes);
            for (word, bit) in answered.filter_map(|(set, _)| locate(set, entry.fd)) {
                word.set(word.get() | bit);
                ready += 1;
            }
        }
        Ok(ready)
    })
}
