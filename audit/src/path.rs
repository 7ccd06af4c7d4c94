//! Paths that need no allocation, which could abort the program.

use std::ffi::CStr;

const LIMIT: usize = libc::PATH_MAX as usize;

/// Whatever would make it too long gives `None`.
pub struct Path {
    /// Those after the path are zero.
    bytes: [u8; LIMIT],
    length: usize,
}

impl Path {
    pub const EMPTY: Self = Self { bytes: [0; LIMIT], length: 0 };

    pub fn new(bytes: &[u8]) -> Option<Self> {
        let mut path = Self::EMPTY;
        path.push(bytes).map(|()| path)
    }

    pub fn push(&mut self, bytes: &[u8]) -> Option<()> {
        let room = self.bytes.get_mut(self.length..LIMIT - 1)?;
        room.get_mut(..bytes.len())?.copy_from_slice(bytes);
        self.length += bytes.len();
        Some(())
    }

    /// To the loader an empty directory is the current one.
    pub fn join(mut self, name: &[u8]) -> Option<Self> {
        self.push(if self.length == 0 { b"./" } else { b"/" })?;
        self.push(name).map(|()| self)
    }

    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.as_c_str().to_bytes()
    }
}

pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

pub fn directory(path: &[u8]) -> &[u8] {
    path.rsplitn(2, |&byte| byte == b'/').nth(1).unwrap_or(b".")
}
