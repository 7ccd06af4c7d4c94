//! The file that `RDMACM_LOG_FILE` names. It stays open, to be there when descriptors run out.

use std::ffi::CStr;
use std::io::Write;
use std::os::fd::RawFd;

use once_cell::race::OnceRef;
use proto::settings::RDMACM_LOG_FILE;

use crate::fd::{self, Fd};
use crate::fork::PerProcess;
use crate::sync::Mutex;
use crate::{heap, settings, thread};
use abi::{Errno, Result};

const PATH_LIMIT: usize = libc::PATH_MAX as usize;

/// It is fixed once it has been found.
pub fn path() -> Option<Result<&'static CStr>> {
    static PATH: OnceRef<'static, [u8; PATH_LIMIT]> = OnceRef::new();
    let path = match PATH.get() {
        Some(path) => Ok(path),
        None => settings::value(RDMACM_LOG_FILE, |name| PATH.get_or_try_init(|| absolute(name)))?,
    };
    Some(
        path.and_then(|path| {
            CStr::from_bytes_until_nul(path).map_err(|_| Errno(libc::ENAMETOOLONG))
        }),
    )
}

/// One that is too long has no NUL.
fn absolute(name: &[u8]) -> Result<&'static [u8; PATH_LIMIT]> {
    let path = heap::bytes_forever(PATH_LIMIT)?;
    // SAFETY: the length is the buffer's.
    let has_directory = !name.starts_with(b"/")
        && unsafe { !libc::getcwd(path.as_mut_ptr().cast(), PATH_LIMIT).is_null() };
    let length = path.iter().take_while(|&&byte| has_directory && byte != 0).count();
    let mut rest = path.split_at_mut(length).1;
    let _ =
        rest.write_all(if has_directory { b"/" } else { b"" }).and_then(|()| rest.write_all(name));
    path.first_chunk().ok_or(Errno::EINVAL)
}

/// `None` if no file is named. A file that has been moved or deleted is made anew.
pub fn descriptor() -> Result<Option<RawFd>> {
    type Identity = (libc::dev_t, libc::ino_t);
    type Open = PerProcess<Mutex<Option<(Fd, Identity)>>>;
    // A number means something in one descriptor table only.
    static OPEN: Open = PerProcess::new();
    static OPEN_ISOLATED: Open = PerProcess::new();
    let identity = |status: libc::stat| (status.st_dev, status.st_ino);

    let Some(path) = path().transpose()? else { return Ok(None) };
    let mut open = if thread::is_isolated() { &OPEN_ISOLATED } else { &OPEN }.lock()?;
    // Daemons close every descriptor, and the number may since have been reused.
    open.take_if(|(file, known)| fd::status(file.raw()).map(identity) != Ok(*known))
        .map(|(file, _)| file.into_raw());
    let create = || {
        let flags = libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND | libc::O_NOCTTY;
        // The umask of a setuid program is its caller's.
        let mode = if settings::is_privileged() { 0o600 } else { 0o666 };
        let file = Fd::open_with_mode(path, flags, mode)?;
        fd::status(file.raw()).map(|status| (file, identity(status)))
    };
    let Some((file, known)) = &mut *open else { return Ok(Some(open.insert(create()?).0.raw())) };
    // A process that may not make the new file keeps the old one.
    if fd::status_of(path).map(identity) != Ok(*known)
        && let Ok((new, its_identity)) = create()
        && file.replace_with(new).is_ok()
    {
        *known = its_identity;
    }
    Ok(Some(file.raw()))
}
