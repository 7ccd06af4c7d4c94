//! The table's memory.
//!
//! The memfd is sparse, and has its full size from the start. Each mapping is twice as long as the
//! last and begins at the same place, so records never move, and growing needs no descriptor.

use std::ffi::{c_uint, c_void};
use std::os::fd::{IntoRawFd, RawFd};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{
    AtomicBool, AtomicI32, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize,
};

use proto::status::{Header, LIMIT, MAGIC, NAME, Record};

use crate::fd::{self, Fd};
use crate::{checked, fork, thread};
use abi::{Errno, Result};

const FIRST_LENGTH: usize = 1 << 14;
const MAPPINGS: usize = (LIMIT / FIRST_LENGTH).ilog2() as usize + 1;

static STARTS: [AtomicPtr<c_void>; MAPPINGS] = [const { AtomicPtr::new(ptr::null_mut()) }; _];
static FILE_SIZE: AtomicUsize = AtomicUsize::new(0);
static FILE: (AtomicI32, AtomicU64) = (AtomicI32::new(-1), AtomicU64::new(0));
/// This process will never have a table.
static IS_REFUSED: AtomicBool = AtomicBool::new(false);
/// It changes in a forked child.
static GENERATION: AtomicU32 = AtomicU32::new(1);
static USED: AtomicU32 = AtomicU32::new(0);
/// The first free record's number, below a count of changes that keeps a stale swap from succeeding.
static FREE: AtomicU64 = AtomicU64::new(0);
static OWN_LOG_CUTOFF: AtomicU8 = AtomicU8::new(0);

#[inline]
pub(super) fn header() -> Option<&'static Header> {
    // SAFETY: the mapping is never unmapped, and any bytes are a header.
    unsafe { STARTS[0].load(Acquire).cast::<Header>().as_ref() }
}

/// See [`Header::log_cutoff`]. `rdmacm log` changes it.
#[inline]
pub fn log_cutoff() -> &'static AtomicU8 {
    header().map_or(&OWN_LOG_CUTOFF, |header| &header.log_cutoff)
}

pub(super) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

#[inline]
pub fn needs_opening() -> bool {
    header().is_none() && !IS_REFUSED.load(Relaxed)
}

/// Makes the table, unless there is one. Our own threads leave that to the program's.
pub fn open() {
    if needs_opening() && !thread::is_library() {
        fork::on_child(&(forget_parents as fn()));
        try_to_create(false, |fd| fd);
    }
}

/// As [`open`], for a caller that renumbers the descriptor, and calls [`forget_parents`] itself.
pub fn open_for_preload(adopt: fn(RawFd) -> RawFd) {
    try_to_create(true, adopt);
}

#[cold]
fn try_to_create(is_preload: bool, adopt: fn(RawFd) -> RawFd) {
    if let Err(error) = Errno::preserving(|| create(is_preload, adopt)) {
        IS_REFUSED.store(!error.is_shortage(), Relaxed);
    }
}

/// Threads that race to be first each make one, and all but one drop theirs.
fn create(is_preload: bool, adopt: fn(RawFd) -> RawFd) -> Result<()> {
    let (file, size) = sealed_file()?;
    let inode = fd::status(file.raw())?.st_ino;
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a new mapping touches nothing else.
    let start = unsafe {
        libc::mmap(ptr::null_mut(), FIRST_LENGTH, protection, libc::MAP_SHARED, file.raw(), 0)
    };
    let start = populated(start, FIRST_LENGTH)?;
    // SAFETY: the mapping is longer than a header, and any bytes are one.
    let header = unsafe { &*start.cast::<Header>() };
    header.pid.store(std::process::id(), Relaxed);
    header.log_cutoff.store(OWN_LOG_CUTOFF.load(Relaxed), Relaxed);
    header.is_preload.store(is_preload.into(), Relaxed);
    header.version.store(env!("CARGO_PKG_VERSION").as_bytes());
    FILE_SIZE.store(size, Relaxed);
    if install(&STARTS[0], start, FIRST_LENGTH) == start {
        FILE.1.store(inode as _, Relaxed);
        FILE.0.store(adopt(file.into_raw()), Relaxed);
        header.magic.store(MAGIC, Release);
    }
    Ok(())
}

/// Nobody can shrink it, which would make our next write a SIGBUS.
fn sealed_file() -> Result<(Fd, usize)> {
    const NOEXEC_SEAL: c_uint = 8;
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    // A larger size would raise SIGXFSZ.
    let size = usize::try_from(limit.rlim_cur).unwrap_or(LIMIT).min(LIMIT);
    if size < FIRST_LENGTH {
        return Err(Errno(libc::EFBIG));
    }
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name is a C string.
    let create = |flags| Fd::opened(unsafe { libc::memfd_create(NAME.as_ptr(), flags) });
    let mut file = match create(flags | NOEXEC_SEAL) {
        Err(Errno::EINVAL) => create(flags),
        result => result,
    }?;
    // A program that has closed its standard streams may still print.
    if file.raw() <= libc::STDERR_FILENO {
        file = Fd::opened(fd::duplicate(file.raw())?.into_raw_fd())?;
    }
    let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
    // SAFETY: there are no pointers.
    unsafe {
        checked(libc::ftruncate(file.raw(), size as _))?;
        checked(libc::fcntl(file.raw(), libc::F_ADD_SEALS, seals))?;
    }
    Ok((file, size))
}

/// Where memory is not overcommitted, the first write to a page could otherwise be a SIGBUS.
fn populated(start: *mut c_void, length: usize) -> Result<*mut c_void> {
    if start == libc::MAP_FAILED {
        return Err(Errno::ENOMEM);
    }
    // SAFETY: the range is a mapping that nobody else has seen.
    unsafe {
        match checked(libc::madvise(start, length, libc::MADV_POPULATE_WRITE)) {
            // Linux before 5.14 does not know the advice.
            Ok(_) | Err(Errno::EINVAL) => Ok(start),
            Err(_) => {
                libc::munmap(start, length);
                Err(Errno::ENOMEM)
            }
        }
    }
}

/// Returns the mapping that has the place.
fn install(place: &AtomicPtr<c_void>, start: *mut c_void, length: usize) -> *mut c_void {
    let Err(other) = place.compare_exchange(ptr::null_mut(), start, AcqRel, Acquire) else {
        return start;
    };
    // SAFETY: nobody else has seen it.
    unsafe { libc::munmap(start, length) };
    other
}

/// Records count from 1.
fn record(number: u32) -> Option<&'static Record> {
    let offset = (number as usize).checked_sub(1)?.checked_mul(size_of::<Record>())?;
    let offset = offset.checked_add(size_of::<Header>()).filter(|&it| it < LIMIT)?;
    let length = (offset + 1).next_power_of_two().max(FIRST_LENGTH);
    let place = STARTS.get((length / FIRST_LENGTH).ilog2() as usize)?;
    let mut start = place.load(Acquire);
    if start.is_null() {
        let first = ptr::from_ref(header().filter(|_| length <= FILE_SIZE.load(Relaxed))?);
        // SAFETY: with no old length, the first mapping stays as it is.
        let alias = || unsafe { libc::mremap(first as _, 0, length, libc::MREMAP_MAYMOVE) };
        start = install(place, Errno::preserving(|| populated(alias(), length)).ok()?, length);
    }
    // SAFETY: it lies within a mapping that is never unmapped, and any bytes are a record.
    Some(unsafe { &*start.byte_add(offset).cast() })
}

fn relinked(free: u64, first: u32) -> u64 {
    (free | u64::from(u32::MAX)).wrapping_add(1) | u64::from(first)
}

/// A record that is all zero, with its number.
pub(super) fn take() -> Option<(&'static Record, u32)> {
    let header = header()?;
    let pop = |free: u64| {
        // Other processes can write the links.
        let next = record(free as u32)?.next_free.load(Relaxed);
        Some(relinked(free, if next <= USED.load(Relaxed) { next } else { 0 }))
    };
    let grow = |used: u32| record(used + 1).map(|_| used + 1);
    let number = match FREE.fetch_update(AcqRel, Acquire, pop) {
        Ok(free) => free as u32,
        Err(_) => match USED.fetch_update(Relaxed, Relaxed, grow) {
            Ok(used) => used + 1,
            Err(_) => {
                header.unlisted.fetch_add(1, Relaxed);
                return None;
            }
        },
    };
    header.records.fetch_max(number, Relaxed);
    let record = record(number)?;
    // SAFETY: a record is only atomics, and is aligned for these.
    let words = unsafe { &*ptr::from_ref(record).cast::<[AtomicU64; size_of::<Record>() / 8]>() };
    words.iter().for_each(|word| word.store(0, Relaxed));
    Some((record, number))
}

pub(super) fn give_back(record: &Record, number: u32) {
    record.state.store(0, Release);
    let _ = FREE.fetch_update(AcqRel, Acquire, |free| {
        record.next_free.store(free as u32, Relaxed);
        Some(relinked(free, number))
    });
}

/// For a forked child. Its parent's records become private pages, where late writes do no harm.
pub fn forget_parents() {
    OWN_LOG_CUTOFF.store(log_cutoff().load(Relaxed), Relaxed);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    Errno::preserving(|| {
        for (at, place) in STARTS.iter().enumerate() {
            let start = place.swap(ptr::null_mut(), AcqRel);
            if !start.is_null() {
                // SAFETY: the range is ours, and stays readable and writable.
                unsafe { libc::mmap(start, FIRST_LENGTH << at, protection, flags, -1, 0) };
            }
        }
        // The program may have closed it, and the number be another file's.
        let fd = FILE.0.swap(-1, Relaxed);
        let is_ours = |it: libc::stat| it.st_nlink == 0 && it.st_ino == FILE.1.load(Relaxed) as _;
        if fd >= 0 && fd::status(fd).is_ok_and(is_ours) {
            drop(Fd::opened(fd));
        }
    });
    GENERATION.fetch_add(1, Relaxed);
    USED.store(0, Relaxed);
    FREE.store(0, Relaxed);
}
