//! The program's buffers in a send or a receive.
//!
//! They are never borrowed as a slice: in a C program another thread may write them at any time.

use std::io::{IoSlice, IoSliceMut};
use std::ptr;

use abi::{Errno, Result};

/// What a send takes its bytes from.
pub type SendBuffers<'a> = Cursor<'a, false>;
/// What a receive puts its bytes in.
pub type ReceiveBuffers<'a> = Cursor<'a, true>;

/// A position in a list of the program's buffers.
pub struct Cursor<'a, const IS_WRITABLE: bool> {
    current: libc::iovec,
    later: &'a [libc::iovec],
    remaining: usize,
}

impl<'a, const IS_WRITABLE: bool> Cursor<'a, IS_WRITABLE> {
    /// # Safety
    /// During `'a` each buffer is null or can be read, and also written if `IS_WRITABLE`.
    #[inline]
    pub unsafe fn new(vectors: &'a [libc::iovec]) -> Result<Self> {
        let total = vectors
            .iter()
            .try_fold(0_isize, |total, vector| total.checked_add(vector.iov_len.try_into().ok()?));
        Ok(Self {
            current: libc::iovec { iov_base: ptr::null_mut(), iov_len: 0 },
            later: vectors,
            remaining: total.ok_or(Errno::EINVAL)?.cast_unsigned(),
        })
    }

    fn one(start: *mut u8, length: usize) -> Self {
        let current = libc::iovec { iov_base: start.cast(), iov_len: length };
        Self { current, later: &[], remaining: length }
    }

    #[inline]
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// EFAULT if a buffer that is still to come is null. A copy would skip it.
    #[inline]
    pub fn check(&self) -> Result<()> {
        let is_null = |vector: &libc::iovec| vector.iov_base.is_null() && vector.iov_len > 0;
        let has_null = is_null(&self.current) || self.later.iter().any(is_null);
        if has_null { Err(Errno::EFAULT) } else { Ok(()) }
    }

    /// Moves over up to `count` bytes. `visit` gets each piece's start, the number of bytes before
    /// it, and its length.
    #[inline]
    pub(crate) fn advance(
        &mut self,
        count: usize,
        mut visit: impl FnMut(*mut u8, usize, usize),
    ) -> usize {
        let count = count.min(self.remaining);
        let mut done = 0;
        while done < count {
            if self.current.iov_len == 0 {
                let Some((next, later)) = self.later.split_first() else { break };
                self.current = *next;
                self.later = later;
            }
            let length = self.current.iov_len.min(count - done);
            if !self.current.iov_base.is_null() {
                visit(self.current.iov_base.cast(), done, length);
                self.current.iov_base = self.current.iov_base.wrapping_byte_add(length);
            }
            self.current.iov_len -= length;
            done += length;
        }
        self.remaining -= done;
        done
    }

    pub fn skip(&mut self, count: usize) -> usize {
        self.advance(count, |_, _, _| {})
    }
}

impl<'a> SendBuffers<'a> {
    pub fn from_slice(bytes: &'a [u8]) -> Self {
        Self::one(bytes.as_ptr().cast_mut(), bytes.len())
    }

    pub fn from_slices(slices: &'a [IoSlice<'_>]) -> Result<Self> {
        // SAFETY: an IoSlice is laid out as an iovec, and these are borrowed for `'a`.
        unsafe { Self::new(std::slice::from_raw_parts(slices.as_ptr().cast(), slices.len())) }
    }

    /// Returns how many of `bytes` were filled.
    pub fn read(&mut self, bytes: &mut [u8]) -> usize {
        let (start, count) = (bytes.as_mut_ptr(), bytes.len());
        // SAFETY: by `new`, and the piece lies within `bytes`.
        self.advance(count, |from, at, length| unsafe { ptr::copy(from, start.add(at), length) })
    }
}

impl<'a> ReceiveBuffers<'a> {
    pub fn from_slice(bytes: &'a mut [u8]) -> Self {
        Self::one(bytes.as_mut_ptr(), bytes.len())
    }

    pub fn from_slices(slices: &'a mut [IoSliceMut<'_>]) -> Result<Self> {
        // SAFETY: an IoSliceMut is laid out as an iovec, and these are borrowed mutably for `'a`.
        unsafe { Self::new(std::slice::from_raw_parts(slices.as_ptr().cast(), slices.len())) }
    }

    /// Returns how many of `bytes` fitted.
    pub fn write(&mut self, bytes: &[u8]) -> usize {
        // SAFETY: by `new`, and the piece lies within `bytes`.
        self.advance(bytes.len(), |to, at, length| unsafe {
            ptr::copy(bytes.as_ptr().add(at), to, length)
        })
    }
}
