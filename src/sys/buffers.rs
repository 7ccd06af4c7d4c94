//! The program's buffers in a send or a receive.
//!
//! They are never borrowed as a slice: another thread may write them at any time.

use std::ptr;

use crate::abi::{Errno, Result};

/// A position in a list of the program's buffers.
#[derive(Clone)]
pub struct Cursor<'a> {
    current: libc::iovec,
    later: &'a [libc::iovec],
    remaining: usize,
}

impl<'a> Cursor<'a> {
    /// # Safety
    /// During `'a` the buffers can be read, and written if the cursor is used to receive.
    pub unsafe fn new(vectors: &'a [libc::iovec]) -> Result<Self> {
        let remaining = vectors
            .iter()
            .try_fold(0_isize, |total, vector| total.checked_add(vector.iov_len.try_into().ok()?));
        let current = libc::iovec { iov_base: ptr::null_mut(), iov_len: 0 };
        Ok(Self {
            current,
            later: vectors,
            remaining: remaining.ok_or(Errno::EINVAL)?.cast_unsigned(),
        })
    }

    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// Null is the one bad pointer that we can recognise. Check before copying.
    pub fn check(&self) -> Result<()> {
        let is_null = |vector: &libc::iovec| vector.iov_base.is_null() && vector.iov_len > 0;
        if self.later.iter().any(is_null) { Err(Errno::EFAULT) } else { Ok(()) }
    }

    /// Moves over up to `count` bytes, showing `visit` each piece and how far into them it is.
    #[inline]
    pub(super) fn advance(
        &mut self,
        count: usize,
        mut visit: impl FnMut(*mut u8, usize, usize),
    ) -> usize {
        let (count, mut done) = (count.min(self.remaining), 0);
        while done < count {
            if self.current.iov_len == 0 {
                let Some((next, later)) = self.later.split_first() else { break };
                (self.current, self.later) = (*next, later);
            }
            let length = self.current.iov_len.min(count - done);
            if !self.current.iov_base.is_null() {
                visit(self.current.iov_base.cast(), done, length);
            }
            self.current.iov_base = self.current.iov_base.wrapping_byte_add(length);
            self.current.iov_len -= length;
            done += length;
        }
        self.remaining -= done;
        done
    }

    pub fn skip(&mut self, count: usize) -> usize {
        self.advance(count, |_, _, _| {})
    }

    /// Returns how many of `bytes` fitted.
    pub fn write(&mut self, bytes: &[u8]) -> usize {
        // SAFETY: by `new`, and the piece lies within `bytes`.
        self.advance(bytes.len(), |to, at, length| unsafe {
            ptr::copy(bytes.as_ptr().add(at), to, length)
        })
    }

    /// Returns how many of `bytes` were filled.
    pub fn read(&mut self, bytes: &mut [u8]) -> usize {
        let (start, count) = (bytes.as_mut_ptr(), bytes.len());
        // SAFETY: by `new`, and the piece lies within `bytes`.
        self.advance(count, |from, at, length| unsafe { ptr::copy(from, start.add(at), length) })
    }
}
