//! The program's buffers in a send or a receive, and the pages that an adapter shares with us.
//!
//! Neither is ever borrowed as a slice: another thread or a peer may write them at any time.

use std::ffi::c_void;
use std::ptr;

use zerocopy::{FromBytes, IntoBytes};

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
    fn advance(&mut self, count: usize, mut visit: impl FnMut(*mut u8, usize, usize)) -> usize {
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

/// Zeroed pages that a forked child does not get. Accesses beyond them do nothing.
pub struct Pages {
    start: *mut c_void,
    length: usize,
}

// SAFETY: the pages belong to no thread.
unsafe impl Send for Pages {}

impl Pages {
    pub fn new(length: usize) -> Result<Self> {
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping touches nothing else.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), length, protection, flags, -1, 0);
            if start == libc::MAP_FAILED {
                // EAGAIN here means the locked-memory limit, not "try again".
                return Err(Errno::ENOMEM);
            }
            // Else a fork would copy them, or on older kernels move them from under the adapter.
            libc::madvise(start, length, libc::MADV_DONTFORK);
            Ok(Self { start, length })
        }
    }

    pub fn address(&self) -> usize {
        self.start.expose_provenance()
    }

    pub fn length(&self) -> usize {
        self.length
    }

    fn at(&self, offset: usize, length: usize) -> Option<*mut u8> {
        (offset.checked_add(length)? <= self.length)
            .then(|| self.start.cast::<u8>().wrapping_add(offset))
    }

    pub fn load<T: FromBytes + IntoBytes>(&self, offset: usize) -> T {
        let mut value = T::new_zeroed();
        self.read(offset, value.as_mut_bytes());
        value
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        if let Some(from) = self.at(offset, bytes.len()) {
            // SAFETY: the range lies within the pages.
            unsafe { ptr::copy(from, bytes.as_mut_ptr(), bytes.len()) }
        }
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        if let Some(to) = self.at(offset, bytes.len()) {
            // SAFETY: the range lies within the pages.
            unsafe { ptr::copy(bytes.as_ptr(), to, bytes.len()) }
        }
    }

    /// Copies up to `length` bytes to the program, and returns how many.
    pub fn copy_out(&self, offset: usize, length: usize, cursor: &mut Cursor<'_>) -> usize {
        let Some(from) = self.at(offset, length) else { return 0 };
        // SAFETY: the piece lies within the pages, and within the program's buffer.
        cursor.advance(length, |to, at, length| unsafe { ptr::copy(from.add(at), to, length) })
    }

    /// Copies up to `length` bytes from the program, and returns how many.
    pub fn copy_in(&self, offset: usize, length: usize, cursor: &mut Cursor<'_>) -> usize {
        let Some(to) = self.at(offset, length) else { return 0 };
        // SAFETY: the piece lies within the pages, and within the program's buffer.
        cursor.advance(length, |from, at, length| unsafe { ptr::copy(from, to.add(at), length) })
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours.
        unsafe { libc::munmap(self.start, self.length) };
    }
}
