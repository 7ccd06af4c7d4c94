//! `preload_config` and the `RS_*` settings. They are read when the first TCP socket is used.

use std::ffi::CStr;
use std::net::SocketAddr;
use std::time::Duration;

use abi::Errno;
use os::fd::read_file;
use os::log::{self, Level, Text, warning};
use os::settings::value;
use os::thread;
use proto::peers::Rule;
use proto::settings::{RS_CONNECT_TIMEOUT_MS, RS_PEERS, RS_RDMA, Setting, lines};

use crate::reason::Reason;
use crate::sys::process;
use crate::sys::signals::critical;
use crate::sys::slab::{Mapped, Once};

const FILE: &CStr = c"/etc/rdma/rsocket/preload_config";
const FILE_LIMIT: usize = 1 << 16;
const MAX_RULES: usize = Rule::MAX;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Off,
    Auto,
    Eager,
}

pub struct Settings {
    mode: Mode,
    connect_timeout: Duration,
    families: Families,
    /// `None` if `RS_PEERS` is not set.
    peers: Option<[Option<Rule>; MAX_RULES]>,
}

/// Those in which this program's TCP sockets may use RDMA.
#[derive(Clone, Copy)]
struct Families {
    ipv4: bool,
    ipv6: bool,
}

#[inline]
pub fn get() -> &'static Settings {
    static SETTINGS: Once<Settings> = Once::new();
    static OFF: Settings = Settings {
        mode: Mode::Off,
        connect_timeout: Duration::ZERO,
        families: Families { ipv4: false, ipv6: false },
        peers: None,
    };
    SETTINGS.get_or_make(|| critical(|_| thread::as_library(Settings::read))).unwrap_or(&OFF)
}

impl Settings {
    fn read() -> Self {
        // Some servers clear their environment later.
        log::enabled(Level::Warn);
        Self {
            mode: value(RS_RDMA, parse_mode).unwrap_or(Mode::Auto),
            connect_timeout: milliseconds(RS_CONNECT_TIMEOUT_MS).unwrap_or(Duration::from_secs(1)),
            families: read_families(),
            peers: value(RS_PEERS, parse_peers),
        }
    }

    #[inline]
    pub fn is_eager(&self) -> bool {
        self.mode == Mode::Eager
    }

    pub fn is_off(&self) -> bool {
        self.mode == Mode::Off
    }

    pub fn connect_timeout(&self) -> Duration {
        self.connect_timeout
    }

    /// Judges a socket by the address that it listens on, or by its peer's.
    #[inline]
    pub fn check_address(&self, address: SocketAddr) -> Result<(), Reason> {
        match address {
            _ if self.is_off() => Err(Reason::Off),
            SocketAddr::V4(_) if !self.families.ipv4 => Err(Reason::NotInConfig),
            SocketAddr::V6(_) if !self.families.ipv6 => Err(Reason::NotInConfig),
            _ if address.ip().to_canonical().is_loopback() => Err(Reason::Loopback),
            _ => Ok(()),
        }
    }

    pub fn check(&self, local: SocketAddr, peer: SocketAddr) -> Result<(), Reason> {
        self.check_address(peer)?;
        let selects = |rules: &[Option<Rule>; MAX_RULES]| {
            rules.iter().flatten().any(|rule| rule.selects(local, peer))
        };
        self.peers.as_ref().is_none_or(selects).then_some(()).ok_or(Reason::NotInPeers)
    }
}

pub fn number(setting: &Setting) -> Option<u32> {
    value(setting, |text| {
        let number = proto::settings::number(text);
        if number.is_none() {
            warning!("{}={} is not a whole number; ignored", setting.name(), Text(text));
        }
        number
    })?
}

pub fn milliseconds(setting: &Setting) -> Option<Duration> {
    number(setting).map(|number| Duration::from_millis(number.into()))
}

fn parse_mode(text: &[u8]) -> Mode {
    let modes = [("auto", Mode::Auto), ("eager", Mode::Eager), ("off", Mode::Off)];
    let known = modes.into_iter().find(|(name, _)| text.eq_ignore_ascii_case(name.as_bytes()));
    known.map(|(_, mode)| mode).unwrap_or_else(|| {
        warning!("RS_RDMA={} is not auto, eager or off; using off", Text(text));
        Mode::Off
    })
}

fn parse_peers(text: &[u8]) -> [Option<Rule>; MAX_RULES] {
    let (mut rules, mut entries) = ([None; MAX_RULES], Rule::entries(text));
    for (rule, entry) in rules.iter_mut().zip(&mut entries) {
        *rule = Rule::parse(entry);
        if rule.is_none() {
            warning!(
                "RS_PEERS: \"{}\" is not SUBNET, SUBNET:PORT or :PORT, and selects nothing",
                Text(entry)
            );
        }
    }
    if let Some(entry) = entries.next() {
        warning!(
            "RS_PEERS has more than {MAX_RULES} rules; from \"{}\" on they select nothing",
            Text(entry)
        );
    }
    rules
}

/// A file without rules selects everything.
fn read_families() -> Families {
    const NONE: Families = Families { ipv4: false, ipv6: false };
    let Ok(mut buffer) = Mapped::<u8>::new(FILE_LIMIT) else { return NONE };
    let text = read_file(FILE, &mut buffer).unwrap_or_else(|error| {
        if error != Errno::ENOENT {
            warning!("preload_config is not read: {error}");
        }
        &[]
    });
    if text.len() == FILE_LIMIT {
        warning!("preload_config is read only as far as {FILE_LIMIT} bytes");
    }
    let rules = lines(text).map(|(_, line)| {
        parse_rule(line).unwrap_or_else(|| {
            warning!("preload_config: \"{}\" is not: program domain type protocol", Text(line));
            NONE
        })
    });
    let joined = rules.reduce(|a, b| Families { ipv4: a.ipv4 || b.ipv4, ipv6: a.ipv6 || b.ipv6 });
    joined.unwrap_or(Families { ipv4: true, ipv6: true })
}

/// What one line selects for this program.
fn parse_rule(line: &[u8]) -> Option<Families> {
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let program = words.next()?;
    let domain = choice(words.next()?, &["AF_", "PF_"], &["INET", "INET6", "IB"])?;
    let kind = choice(words.next()?, &["SOCK_"], &["STREAM", "DGRAM"])?;
    let protocol = choice(words.next()?, &["IPPROTO_"], &["TCP", "UDP"])?;
    let applies = (program == b"*" || after(program, process::program_name()).is_some())
        && kind != "DGRAM"
        && protocol != "UDP";
    let selects = |family| applies && ["*", family].contains(&domain);
    Some(Families { ipv4: selects("INET"), ipv6: selects("INET6") })
}

/// Which of `names` or "*" the word is, with or without a prefix.
fn choice(word: &[u8], prefixes: &[&str], names: &[&'static str]) -> Option<&'static str> {
    let word = prefixes.iter().find_map(|prefix| after(prefix.as_bytes(), word)).unwrap_or(word);
    names.iter().copied().chain(["*"]).find(|name| word.eq_ignore_ascii_case(name.as_bytes()))
}

fn after<'a>(prefix: &[u8], text: &'a [u8]) -> Option<&'a [u8]> {
    let (head, rest) = text.split_at_checked(prefix.len())?;
    head.eq_ignore_ascii_case(prefix).then_some(rest)
}
