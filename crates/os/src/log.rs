//! The log, which is silent unless `RDMACM_LOG` asks for it.

use std::cell::Cell;
use std::ffi::CStr;
use std::fmt::{self, Write};
use std::num::NonZeroUsize;
use std::os::fd::RawFd;

use once_cell::race::OnceNonZeroUsize;

use super::fd::{self, Fd};
use super::fork::PerProcess;
use super::settings::variable;
use super::sync::Mutex;
use super::thread;
use abi::{Errno, Result};

#[derive(Clone, Copy)]
pub enum Level {
    Warn = 1,
    Info,
    Debug,
}

const OFF: u8 = 0;
/// A longer line is cut.
const LINE_LIMIT: usize = 1024;

thread_local! {
    /// The level at which this thread's warnings are written just now.
    static WARNING_LEVEL: Cell<Level> = const { Cell::new(Level::Warn) };
    static EXPECTS_FAILURES: Cell<bool> = const { Cell::new(false) };
}

/// The first level that is not written.
static CUTOFF: OnceNonZeroUsize = OnceNonZeroUsize::new();

#[doc(hidden)]
#[macro_export]
macro_rules! log_at {
    ($level:ident, $($message:tt)+) => {
        if $crate::log::enabled($crate::log::Level::$level) {
            $crate::log::emit($crate::log::Level::$level, format_args!($($message)+));
        }
    };
}
#[macro_export]
macro_rules! warning { ($($message:tt)+) => { $crate::log_at!(Warn, $($message)+) } }
#[macro_export]
macro_rules! info { ($($message:tt)+) => { $crate::log_at!(Info, $($message)+) } }
#[macro_export]
macro_rules! debug { ($($message:tt)+) => { $crate::log_at!(Debug, $($message)+) } }
pub use {debug, info, warning};

#[inline]
pub fn enabled(level: Level) -> bool {
    (level as usize) < CUTOFF.get_or_init(read_cutoff).get()
}

#[cold]
fn read_cutoff() -> NonZeroUsize {
    NonZeroUsize::MIN.saturating_add(variable(c"RDMACM_LOG", parse_level).unwrap_or(OFF).into())
}

fn parse_level(value: &[u8]) -> u8 {
    let names = [
        ("0", OFF),
        ("none", OFF),
        ("off", OFF),
        ("warn", Level::Warn as u8),
        ("warning", Level::Warn as u8),
        ("info", Level::Info as u8),
        ("debug", Level::Debug as u8),
    ];
    let known = names.iter().find(|(name, _)| value.eq_ignore_ascii_case(name.as_bytes()));
    known.map(|&(_, level)| level).unwrap_or_else(|| {
        let value = Text(value);
        emit(
            Level::Warn,
            format_args!("RDMACM_LOG={value} is not warn, info or debug; using warn"),
        );
        Level::Warn as u8
    })
}

/// Writes one line with one system call, leaving errno as it was.
#[cold]
pub fn emit(level: Level, message: fmt::Arguments<'_>) {
    Errno::preserving(|| match file() {
        Ok(file) => write_line(file.unwrap_or(libc::STDERR_FILENO), level, message),
        Err(error) => {
            let message = format_args!("{message} (not written to RDMACM_LOG_FILE: {error})");
            write_line(libc::STDERR_FILENO, level, message);
        }
    });
}

/// This thread tries what the program did not ask for, again and again, so its failures are for
/// debugging. An isolated thread's are information.
pub fn expect_failures() {
    EXPECTS_FAILURES.set(true);
}

/// Runs `explain` only if its warnings are written, leaving errno as it was.
#[inline]
pub fn investigate(explain: impl FnOnce()) {
    let level = || match (EXPECTS_FAILURES.get(), thread::is_isolated()) {
        (true, _) => Level::Debug,
        (_, true) => Level::Info,
        _ => Level::Warn,
    };
    if enabled(Level::Warn) && enabled(level()) {
        let before = WARNING_LEVEL.replace(level());
        Errno::preserving(explain);
        WARNING_LEVEL.set(before);
    }
}

fn write_line(fd: RawFd, level: Level, message: fmt::Arguments<'_>) {
    let name = match if matches!(level, Level::Warn) { WARNING_LEVEL.get() } else { level } {
        Level::Warn => "warn",
        Level::Info => "info",
        Level::Debug => "debug",
    };
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    let (seconds, micros, pid) = (now.as_secs(), now.subsec_micros(), std::process::id());
    let mut line = Line { bytes: [b'\n'; LINE_LIMIT], length: 0 };
    let _ = write!(line, "rdmacm[{pid}] {seconds}.{micros:06} {name}: {message}");
    debug_assert!(line.length < LINE_LIMIT);
    let _ = fd::write(fd, line.bytes.get(..=line.length).unwrap_or(&line.bytes));
}

/// The file that `RDMACM_LOG_FILE` names. It stays open, to be there when descriptors run out.
fn file() -> Result<Option<RawFd>> {
    type Identity = (libc::dev_t, libc::ino_t);
    type Open = PerProcess<Mutex<Option<(RawFd, Identity)>>>;
    // A number means something in one descriptor table only.
    static OPEN: Open = PerProcess::new();
    static OPEN_ISOLATED: Open = PerProcess::new();
    let identity = |fd| fd::status(fd).map(|status| (status.st_dev, status.st_ino));

    let reuse_or_open = |name: &[u8]| {
        let mut open = if thread::is_isolated() { &OPEN_ISOLATED } else { &OPEN }.lock()?;
        // Daemons close every descriptor, and the number may since have been reused.
        if let Some((fd, _)) = open.filter(|&(fd, known)| identity(fd) == Ok(known)) {
            return Ok(fd);
        }
        let mut path = [0; libc::PATH_MAX as usize];
        path.get_mut(..name.len()).ok_or(Errno(libc::ENAMETOOLONG))?.copy_from_slice(name);
        let path = CStr::from_bytes_until_nul(&path).map_err(|_| Errno::EINVAL)?;
        let file =
            Fd::open(path, libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND | libc::O_NOCTTY)?;
        *open = Some((file.raw(), identity(file.raw())?));
        Ok(file.into_raw())
    };
    variable(c"RDMACM_LOG_FILE", reuse_or_open).transpose()
}

/// It starts full of newlines, and text never takes the last byte, so a newline follows the text.
struct Line {
    bytes: [u8; LINE_LIMIT],
    length: usize,
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let mut room = self.bytes.get_mut(self.length..LINE_LIMIT - 1).ok_or(fmt::Error)?;
        self.length += std::io::Write::write(&mut room, text.as_bytes()).map_err(|_| fmt::Error)?;
        Ok(())
    }
}

/// Bytes from outside, shown so that they cannot end a line or steer a terminal.
#[derive(Clone, Copy)]
pub struct Text<'a>(pub &'a [u8]);

impl<'a> Text<'a> {
    pub fn until_nul(bytes: &'a [u8]) -> Self {
        Self(CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes))
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_ascii().fmt(out)
    }
}
