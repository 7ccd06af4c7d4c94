//! The log, which is silent unless `RDMACM_LOG` or `rdmacm log` asks for it.

mod file;

use std::cell::Cell;
use std::ffi::CStr;
use std::fmt::{self, Write};
use std::os::fd::RawFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use proto::settings::{RDMACM_LOG, assignments};

use super::{fd, settings, status, thread};
use abi::Errno;

#[derive(Clone, Copy)]
pub enum Level {
    Warn = 1,
    Info,
    Debug,
}

/// A longer line is cut.
const LINE_LIMIT: usize = 1024;
/// It ends each process's first line.
const VERSION: &str = concat!(" (librdmacm-rs ", env!("CARGO_PKG_VERSION"), ")");

thread_local! {
    /// The level at which this thread's warnings are written just now.
    static WARNING_LEVEL: Cell<Level> = const { Cell::new(Level::Warn) };
    static EXPECTS_FAILURES: Cell<bool> = const { Cell::new(false) };
}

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
    let cutoff = match status::log_cutoff().load(Relaxed) {
        0 => read_settings(),
        cutoff => cutoff,
    };
    (level as u8) < cutoff
}

/// Returns the cutoff.
#[cold]
fn read_settings() -> u8 {
    // The level may be raised later, when the program has another directory or environment.
    Errno::preserving(file::path);
    let level = |value: &[u8]| proto::settings::level(value).unwrap_or(Level::Warn as u8);
    let cutoff = settings::value(RDMACM_LOG, level).unwrap_or(0) + 1;
    let is_first = status::log_cutoff().compare_exchange(0, cutoff, Relaxed, Relaxed).is_ok();
    if is_first && cutoff > Level::Warn as u8 {
        name_faults();
    }
    cutoff
}

fn name_faults() {
    let warn = |message: fmt::Arguments<'_>| emit(Level::Warn, message);
    settings::value(RDMACM_LOG, |value| {
        if RDMACM_LOG.form.check(value).is_err() {
            warn(format_args!("RDMACM_LOG={} is not warn, info or debug; using warn", Text(value)));
        }
    });
    let file = settings::host_file();
    file.fault.inspect(|fault| warn(format_args!("{fault}")));
    for assignment in assignments(file.text) {
        if let Err(line) = assignment.check() {
            warn(format_args!("{line}"));
        }
    }
}

/// Writes one line with one system call, leaving errno as it was.
#[cold]
pub fn emit(level: Level, message: fmt::Arguments<'_>) {
    Errno::preserving(|| match file::descriptor() {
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

pub fn expects_failures() -> bool {
    EXPECTS_FAILURES.get()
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
    static LAST_WRITER: AtomicU32 = AtomicU32::new(0);
    let ending = if LAST_WRITER.swap(pid, Relaxed) == pid { "" } else { VERSION };
    let mut line = Line { bytes: [b'\n'; LINE_LIMIT], length: 0 };
    let _ = write!(line, "rdmacm[{pid}] {seconds}.{micros:06} {name}: {message}");
    line.length = line.length.min(LINE_LIMIT - 1 - ending.len());
    let _ = line.write_str(ending);
    debug_assert!(line.length < LINE_LIMIT);
    let _ = fd::write(fd, line.bytes.get(..=line.length).unwrap_or(&line.bytes));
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
