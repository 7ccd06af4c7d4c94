//! What the harness and an agent say to each other: one JSON value a line.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fmt, io};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Command {
    pub argv: Vec<String>,
    /// Added to the machine's settings. Nothing else is inherited.
    pub env: BTreeMap<String, String>,
    /// By default, an empty directory that the case's processes share.
    pub directory: Option<PathBuf>,
    /// Gives the process a mount namespace of its own, with an empty `/run`.
    pub private_run: bool,
    /// A file, and the file that it covers for this process alone.
    pub cover: Option<(PathBuf, PathBuf)>,
    /// The librdmacm that the process must load, to the exclusion of any other.
    pub librdmacm: Option<PathBuf>,
    /// Likewise, where it matters.
    pub libibverbs: Option<PathBuf>,
    pub librspreload: Option<PathBuf>,
    /// The process must load libibverbs, and no librdmacm.
    pub has_librdmacm_built_in: bool,
}

impl Command {
    pub fn new(argv: impl IntoIterator<Item = impl ToString>) -> Self {
        let argv = argv.into_iter().map(|word| word.to_string()).collect();
        Self { argv, ..Self::default() }
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.insert(name.to_owned(), value.to_string());
        self
    }

    /// Appends to `LD_PRELOAD`.
    pub fn preload(mut self, library: &std::path::Path) -> Self {
        let list = self.env.entry("LD_PRELOAD".to_owned()).or_default();
        *list = format!("{list} {}", library.display()).trim_start().to_owned();
        self
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Status {
    Exited(i32),
    Killed(i32),
    TimedOut,
    NotStarted(String),
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(formatter, "exit status {code}"),
            Self::Killed(signal) => write!(formatter, "killed by signal {signal}"),
            Self::TimedOut => write!(formatter, "timed out"),
            Self::NotStarted(error) => write!(formatter, "not started: {error}"),
        }
    }
}

/// A library that the dynamic loader opened, in a process or one of its descendants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loaded {
    pub path: String,
    /// By device and inode, whether it is one of the files that the command named.
    pub expected: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Start(usize, Box<Command>),
    /// Signals the process's group.
    Signal(usize, i32),
    /// Once every process has ended: ends what they left running, and empties their directory.
    Sweep,
    /// In a guest: lets each `WARN_ONCE` fire again, and logs this line as a kernel warning.
    MarkKernelLog(String),
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    /// After start-up, and after each sweep.
    Ready,
    Started {
        process: usize,
        pid: u32,
    },
    Output {
        process: usize,
        is_stderr: bool,
        text: String,
    },
    Ended {
        process: usize,
        status: Status,
        loaded: Vec<Loaded>,
    },
}

pub fn send(mut channel: impl io::Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    channel.write_all(&line)?;
    channel.flush()
}

/// The messages up to the end of the stream, or the first that is cut short.
pub fn receive<T: serde::de::DeserializeOwned>(
    channel: impl io::BufRead,
) -> impl Iterator<Item = T> {
    channel.lines().map_while(|line| serde_json::from_str(&line.ok()?).ok())
}
