//! Writes commands to the kernel's connection manager, which replies through a pointer.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::os::fd::RawFd;

use zerocopy::{FromBytes, IntoBytes};

use super::{checked, fd};
use abi::ucma::ucma_abi_cmd_hdr;
use abi::{Errno, Result};
use proto::ucma::{Command, Destination, Query, destination};

/// The kernel answers it with EINVAL.
static UNKNOWN_COMMAND: ucma_abi_cmd_hdr = ucma_abi_cmd_hdr { cmd: u32::MAX, r#in: 0, out: 0 };

/// A command ready to be written, with the borrow of the memory that its reply goes to.
#[repr(transparent)]
pub struct Call<'a>(libc::iovec, PhantomData<&'a mut [u8]>);

impl<'a> Call<'a> {
    /// A command that has a reply needs [`Self::with_reply`], and here fails with EINVAL.
    #[inline]
    pub fn new<C: Command>(command: &'a C) -> Self {
        let bytes = command.as_bytes();
        Self::if_safe(bytes, destination(bytes) == Some(Destination::Nowhere))
    }

    #[inline]
    pub fn with_reply<Q: Query, R: FromBytes + IntoBytes + ?Sized>(
        query: &'a mut Q,
        reply: &'a mut R,
    ) -> Self {
        let reply = reply.as_mut_bytes();
        let address = reply.as_mut_ptr().expose_provenance() as u64;
        let room = u16::try_from(reply.len()).unwrap_or(u16::MAX);
        query.reply_to(address, room);
        let bytes = Q::as_bytes(query);
        Self::if_safe(bytes, destination(bytes) == Some(Destination::Memory { address, room }))
    }

    /// Any code can set a command's members, so the bytes are judged and not their type.
    #[inline]
    fn if_safe(command: &'a [u8], is_safe: bool) -> Self {
        let bytes = if is_safe { command } else { UNKNOWN_COMMAND.as_bytes() };
        let vector =
            libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        Self(vector, PhantomData)
    }

    pub fn submit(&self, channel: RawFd) -> Result<()> {
        // SAFETY: the vector describes the command that `self` borrows.
        let bytes = unsafe { std::slice::from_raw_parts(self.0.iov_base.cast(), self.0.iov_len) };
        if fd::write(channel, bytes)? == bytes.len() { Ok(()) } else { Err(Errno::EIO) }
    }
}

/// Runs `calls` in order with one system call: the kernel takes each vector as a command.
pub fn submit_all(channel: RawFd, calls: &[Call<'_>]) -> Result<()> {
    // SAFETY: a Call is an iovec.
    let written = unsafe { libc::writev(channel, calls.as_ptr().cast(), calls.len() as c_int) };
    let mut written = checked(written)?.cast_unsigned();
    // A short count hides the errno of the command that failed, so that one is written again.
    for call in calls {
        if written < call.0.iov_len {
            call.submit(channel)?;
        }
        written = written.saturating_sub(call.0.iov_len);
    }
    Ok(())
}
