//! The values of the settings: from the environment, or else from the host's file.

use std::ffi::{CStr, c_char};

use once_cell::race::OnceRef;
use proto::settings::{FILE, FILE_LIMIT, Setting, value_in};

use super::fd::{self, Fd};
use super::heap;
use abi::{Errno, Result};

unsafe extern "C" {
    fn secure_getenv(name: *const c_char) -> *const c_char;
}

/// The host's file, as it was when this program first looked.
#[derive(Clone, Copy)]
pub struct HostFile {
    pub text: &'static [u8],
    pub fault: Option<FileFault>,
    /// Whether anyone but root can change it.
    pub is_open_to_others: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FileFault {
    Unreadable(Errno),
    /// The text is cut after its last whole line.
    TooLong,
    /// This program has privileges, and others can change the file.
    Untrusted,
}

impl std::fmt::Display for FileFault {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} ", FILE.to_bytes().escape_ascii())?;
        match self {
            Self::Unreadable(error) => write!(out, "is not read: {error}"),
            Self::TooLong => write!(out, "is read only as far as {FILE_LIMIT} bytes"),
            Self::Untrusted => out.write_str("is not read, since others than root can change it"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Environment,
    /// With the number of the line.
    File(usize),
}

/// Whether the program is setuid or has file capabilities.
pub fn is_privileged() -> bool {
    // SAFETY: there are no pointers.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// It takes no lock and nothing from the heap, and leaves errno as it was.
pub fn host_file() -> HostFile {
    const NONE: HostFile = HostFile { text: &[], fault: None, is_open_to_others: false };
    static READ: OnceRef<'static, HostFile> = OnceRef::new();
    let read = || match read_file() {
        Err(Errno::ENOENT | Errno(libc::ENOTDIR)) => Ok(&NONE),
        Err(error) if error.is_shortage() => Err(error),
        Err(error) => heap::forever(HostFile { fault: Some(FileFault::Unreadable(error)), ..NONE }),
        Ok(file) => heap::forever(file),
    };
    match READ.get_or_try_init(|| Errno::preserving(read)) {
        Ok(file) => *file,
        Err(error) => HostFile { fault: Some(FileFault::Unreadable(error)), ..NONE },
    }
}

fn read_file() -> Result<HostFile> {
    let file = Fd::open(FILE, libc::O_RDONLY | libc::O_NONBLOCK | libc::O_NOCTTY)?;
    let is_open = |it: libc::stat| it.st_uid != 0 || it.st_mode & 0o022 != 0;
    let is_open_to_others =
        is_open(fd::status(file.raw())?) || is_open(fd::status_of(c"/etc/rdma")?);
    if is_open_to_others && is_privileged() {
        return Ok(HostFile { text: &[], fault: Some(FileFault::Untrusted), is_open_to_others });
    }
    let buffer = heap::bytes_forever(FILE_LIMIT + 1)?;
    let length = file.read(buffer)?;
    let (mut text, fault) =
        (buffer.split_at(length).0, (length > FILE_LIMIT).then_some(FileFault::TooLong));
    if fault.is_some() {
        text = text.split_at(text.iter().rposition(|&byte| byte == b'\n').unwrap_or(0)).0;
    }
    Ok(HostFile { text, fault, is_open_to_others })
}

/// Parses a variable's value, trimmed. It is `None` if unset or blank, and in setuid programs.
pub fn variable<T>(name: &CStr, parse: impl FnOnce(&[u8]) -> T) -> Option<T> {
    // SAFETY: the result is null or a C string, which stays while the environment does.
    let value = unsafe {
        let value = secure_getenv(name.as_ptr());
        (!value.is_null()).then(|| CStr::from_ptr(value))
    };
    Some(value?.to_bytes().trim_ascii()).filter(|value| !value.is_empty()).map(parse)
}

/// As [`value`], with where that came from.
pub fn find<T>(setting: &Setting, mut parse: impl FnMut(&[u8]) -> T) -> Option<(T, Origin)> {
    if let Some(value) = variable(setting.variable, &mut parse) {
        return Some((value, Origin::Environment));
    }
    value_in(host_file().text, setting).map(|(value, line)| (parse(value), Origin::File(line)))
}

/// Parses a setting's value, which may be malformed. `None` if it is not set.
pub fn value<T>(setting: &Setting, parse: impl FnMut(&[u8]) -> T) -> Option<T> {
    find(setting, parse).map(|(value, _)| value)
}
