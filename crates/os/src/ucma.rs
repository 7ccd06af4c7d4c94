//! Writes commands to the kernel's connection manager, which replies through a pointer.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::os::fd::RawFd;

use zerocopy::{FromBytes, IntoBytes};

use super::{checked, fd};
use abi::{Errno, Result};
use proto::ucma::{Command, Query};

/// A command ready to be written, with the borrow of the memory that its reply goes to.
#[repr(transparent)]
pub struct Call<'a>(libc::iovec, PhantomData<&'a mut [u8]>);

impl<'a> Call<'a> {
    pub fn new<C: Command>(command: &'a C) -> Self {
        let bytes = command.as_bytes();
        let vector =
            libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        Self(vector, PhantomData)
    }

    pub fn with_reply<Q: Query, R: FromBytes + IntoBytes + ?Sized>(
        query: &'a mut Q,
        reply: &'a mut R,
    ) -> Self {
        let reply = reply.as_mut_bytes();
        let room = u16::try_from(reply.len()).unwrap_or(u16::MAX);
        query.reply_to(reply.as_mut_ptr().expose_provenance() as u64, room);
        Self::new(query)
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
    calls.iter().try_for_each(|call| match written.checked_sub(call.0.iov_len) {
        Some(rest) => {
            written = rest;
            Ok(())
        }
        None => {
            written = 0;
            call.submit(channel)
        }
    })
}
