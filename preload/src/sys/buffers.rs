//! Where the bytes of one send come from, and where those of one receive go.

use std::ffi::c_int;
use std::mem::zeroed;
use std::ptr::{self, NonNull};
use std::slice;

use abi::{Errno, Result};
use libc::{iovec, msghdr};
use os::buffers::{ReceiveBuffers, SendBuffers};
use os::pages::Pages;

use super::real::{self, checked, counted};
use super::tcp::Tcp;

/// The kernel moves no more in one call.
const MAX_COUNT: usize = 0x7fff_f000;

/// The bytes of a call, of which a part may be done.
pub trait Bytes {
    fn left(&self) -> usize;

    /// Copies the `count` bytes that were done last. False if they cannot be had.
    fn latest(&self, bytes: &mut [u8]) -> bool;

    /// Whether that needs no system call.
    fn is_at_hand(&self) -> bool {
        true
    }
}

pub trait Source: Bytes {
    /// Sends about `limit` bytes at most.
    fn send_to(&mut self, tcp: Tcp, limit: usize, flags: c_int) -> Result<usize>;

    /// How many bytes [`Self::send_to`] would send with this limit.
    fn next_piece(&self, limit: usize) -> usize;

    /// As [`Self::send_to`] on a blocking socket that is writable. It blocks as little as it can.
    fn send_more(&mut self, tcp: Tcp, limit: usize, flags: c_int) -> Result<usize>;

    fn copy_to(&mut self, pages: &Pages, offset: usize, limit: usize) -> Result<usize>;

    /// The program's own call has done so many.
    fn advance(&mut self, count: usize);

    /// Whether nothing more can be sent, even with room for it.
    fn has_ended(&self) -> bool {
        self.left() == 0
    }
}

/// The program's buffers.
pub struct Buffers<'a> {
    parts: &'a [iovec],
    length: usize,
    done: usize,
    /// The rest of a `recvmsg`.
    message: Option<NonNull<msghdr>>,
}

impl<'a> Buffers<'a> {
    /// `None` for a list that the kernel would refuse.
    ///
    /// # Safety
    /// `parts` is null or has `count` entries. They are valid for the call that they came with.
    #[inline]
    pub unsafe fn new(parts: *const iovec, count: usize) -> Option<Self> {
        (!parts.is_null() && count <= libc::UIO_MAXIOV as usize).then_some(())?;
        // SAFETY: by the caller.
        let parts = unsafe { slice::from_raw_parts(parts, count) };
        let mut length = 0_usize;
        for part in parts {
            isize::try_from(part.iov_len).ok()?;
            length = length.saturating_add(part.iov_len);
        }
        Some(Self { parts, length: length.min(MAX_COUNT), done: 0, message: None })
    }

    /// # Safety
    /// The message is valid for the call, and is the one that has these buffers.
    pub unsafe fn with_message(self, message: *mut msghdr) -> Self {
        Self { message: NonNull::new(message), ..self }
    }

    /// Runs `call` on the next parts, which have about `limit` bytes at most.
    fn next<R>(&self, limit: usize, call: impl FnOnce(&[iovec]) -> R) -> R {
        let (mut parts, mut skipped) = (self.parts, self.done);
        while let [first, rest @ ..] = parts
            && skipped >= first.iov_len
        {
            (parts, skipped) = (rest, skipped - first.iov_len);
        }
        match parts.first() {
            Some(first) if skipped > 0 || first.iov_len > limit => call(&[iovec {
                iov_base: first.iov_base.wrapping_byte_add(skipped),
                iov_len: limit.min(first.iov_len - skipped),
            }]),
            _ => {
                let mut total = 0_usize;
                let fits = |part: &&iovec| {
                    total = total.saturating_add(part.iov_len);
                    total <= limit
                };
                call(parts.split_at(parts.iter().take_while(fits).count()).0)
            }
        }
    }

    pub fn receive_from(&mut self, tcp: Tcp, flags: c_int) -> Result<usize> {
        // SAFETY: by `with_message`, and zeroes are an empty message.
        let mut message = unsafe { self.message.map_or(zeroed(), |it| it.read()) };
        // SAFETY: by `new`.
        let count = counted(self.next(usize::MAX, |parts| unsafe {
            match parts {
                [one] if self.message.is_none() => {
                    real::recv(tcp.0, one.iov_base, one.iov_len, flags)
                }
                _ => {
                    (message.msg_iov, message.msg_iovlen) =
                        (parts.as_ptr().cast_mut(), parts.len() as _);
                    real::recvmsg(tcp.0, &mut message, flags)
                }
            }
        }))?;
        // SAFETY: by `with_message`.
        if let Some(theirs) = self.message.take().map(|mut it| unsafe { it.as_mut() }) {
            *theirs = msghdr { msg_iov: theirs.msg_iov, msg_iovlen: theirs.msg_iovlen, ..message };
        }
        self.done += count;
        Ok(count)
    }

    pub fn copy_from(&mut self, pages: &Pages, offset: usize, limit: usize) -> Result<usize> {
        // SAFETY: by `new`.
        let mut room = unsafe { ReceiveBuffers::new(self.parts) }?;
        room.skip(self.done);
        room.check()?;
        let count = pages.copy_out(offset, limit.min(self.left()), &mut room);
        self.done += count;
        Ok(count)
    }

    /// Fills in what the kernel would, after a receive that it had no part in. `unread` is for a
    /// socket with `TCP_INQ`.
    pub fn finish_message(&mut self, unread: Option<c_int>) {
        // SAFETY: by `with_message`.
        let Some(message) = self.message.take().map(|mut it| unsafe { it.as_mut() }) else {
            return;
        };
        message.msg_flags = 0;
        if !message.msg_name.is_null() {
            message.msg_namelen = 0;
        }
        // SAFETY: the header is null unless the control buffer has room for it, and the rest fits.
        message.msg_controllen = unsafe {
            let (header, space) = (libc::CMSG_FIRSTHDR(message), libc::CMSG_SPACE(4) as _);
            match unread {
                Some(count) if !header.is_null() && message.msg_controllen >= space => {
                    let (cmsg_level, cmsg_type) = (libc::SOL_TCP, libc::TCP_CM_INQ);
                    let cmsg_len = libc::CMSG_LEN(4) as _;
                    header.write_unaligned(libc::cmsghdr { cmsg_len, cmsg_level, cmsg_type });
                    libc::CMSG_DATA(header).cast::<c_int>().write_unaligned(count);
                    space
                }
                Some(_) => {
                    message.msg_flags = libc::MSG_CTRUNC;
                    0
                }
                None => 0,
            }
        };
    }
}

impl Bytes for Buffers<'_> {
    #[inline]
    fn left(&self) -> usize {
        self.length - self.done
    }

    #[inline]
    fn latest(&self, bytes: &mut [u8]) -> bool {
        // SAFETY: by `new`.
        let Ok(mut all) = (unsafe { SendBuffers::new(self.parts) }) else { return false };
        all.skip(self.done - bytes.len());
        all.read(bytes) == bytes.len()
    }
}

impl Source for Buffers<'_> {
    fn next_piece(&self, limit: usize) -> usize {
        self.next(limit.min(self.left()), |parts| parts.iter().map(|part| part.iov_len).sum())
    }

    fn send_more(&mut self, tcp: Tcp, limit: usize, flags: c_int) -> Result<usize> {
        self.send_to(tcp, limit, flags | libc::MSG_DONTWAIT)
    }

    fn send_to(&mut self, tcp: Tcp, limit: usize, flags: c_int) -> Result<usize> {
        // SAFETY: by `new`, and zeroes are an empty message.
        let count = counted(self.next(limit.min(self.left()), |parts| unsafe {
            let mut message: msghdr = zeroed();
            (message.msg_iov, message.msg_iovlen) = (parts.as_ptr().cast_mut(), parts.len() as _);
            real::sendmsg(tcp.0, &message, flags)
        }))?;
        self.done += count;
        Ok(count)
    }

    #[inline]
    fn copy_to(&mut self, pages: &Pages, offset: usize, limit: usize) -> Result<usize> {
        // SAFETY: by `new`.
        let mut data = unsafe { SendBuffers::new(self.parts) }?;
        data.skip(self.done);
        data.check()?;
        let count = pages.copy_in(offset, limit.min(self.left()), &mut data);
        self.done += count;
        Ok(count)
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.done = (self.done + count).min(self.length);
    }
}

/// The part of a file that `sendfile` is to send.
pub struct FilePart {
    file: c_int,
    position: i64,
    left: usize,
}

impl FilePart {
    /// Without an offset it starts at the file's own. `None` for a file that has none.
    pub fn new(file: c_int, offset: Option<i64>, count: usize) -> Option<Self> {
        // SAFETY: there are no pointers.
        let own = || unsafe { libc::lseek64(file, 0, libc::SEEK_CUR) };
        let position = Some(offset.unwrap_or_else(own)).filter(|&position| position >= 0)?;
        Some(Self { file, position, left: count.min(MAX_COUNT) })
    }

    pub fn position(&self) -> i64 {
        self.position
    }

    pub fn move_file_offset(&self) {
        // SAFETY: there are no pointers.
        unsafe { libc::lseek64(self.file, self.position, libc::SEEK_SET) };
    }

    /// Nothing at all means the end of the file.
    fn did(&mut self, count: usize) -> usize {
        self.advance(count);
        if count == 0 {
            self.left = 0;
        }
        count
    }
}

impl Bytes for FilePart {
    fn left(&self) -> usize {
        self.left
    }

    fn is_at_hand(&self) -> bool {
        false
    }

    fn latest(&self, bytes: &mut [u8]) -> bool {
        let start = self.position - bytes.len() as i64;
        // SAFETY: the size is the buffer's.
        let read =
            || unsafe { libc::pread64(self.file, bytes.as_mut_ptr().cast(), bytes.len(), start) };
        counted(Errno::preserving(read)) == Ok(bytes.len())
    }
}

impl Source for FilePart {
    fn next_piece(&self, limit: usize) -> usize {
        limit.min(self.left)
    }

    /// A piece that is cut short ends the call.
    fn send_more(&mut self, tcp: Tcp, limit: usize, flags: c_int) -> Result<usize> {
        let piece = self.next_piece(limit);
        let count = self.send_to(tcp, limit, flags)?;
        if count < piece {
            self.left = 0;
        }
        Ok(count)
    }

    /// It goes through a buffer if it must not block, since `sendfile` takes no flags.
    fn send_to(&mut self, tcp: Tcp, limit: usize, flags: c_int) -> Result<usize> {
        let (mut position, limit) = (self.position, limit.min(self.left));
        // SAFETY: the offset and the buffer outlive the calls, and each size is within the buffer.
        let count = unsafe {
            if flags & libc::MSG_DONTWAIT == 0 {
                counted(real::sendfile64(tcp.0, self.file, &mut position, limit))?
            } else {
                let mut buffer = [0_u8; 8192];
                let (start, limit) = (buffer.as_mut_ptr().cast(), limit.min(buffer.len()));
                let read = counted(libc::pread64(self.file, start, limit, position))?;
                counted(real::send(tcp.0, start, read, flags))?
            }
        };
        Ok(self.did(count))
    }

    fn copy_to(&mut self, pages: &Pages, offset: usize, limit: usize) -> Result<usize> {
        let limit = limit.min(self.left).min(pages.length().saturating_sub(offset));
        let start = ptr::with_exposed_provenance_mut(pages.address() + offset);
        // SAFETY: the range lies within the pages, which are never borrowed as a slice.
        let count = checked(unsafe { libc::pread64(self.file, start, limit, self.position) })?;
        Ok(self.did(count.cast_unsigned()))
    }

    fn has_ended(&self) -> bool {
        // SAFETY: the size is the buffer's.
        let read =
            || unsafe { libc::pread64(self.file, [0_u8].as_mut_ptr().cast(), 1, self.position) };
        self.left == 0 || read() == 0
    }

    fn advance(&mut self, count: usize) {
        self.position += count as i64;
        self.left -= count.min(self.left);
    }
}
