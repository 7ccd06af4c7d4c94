//! `preload_config` and the `RS_*` variables.

use std::ffi::{CStr, c_int};
use std::time::Duration;

use crate::os::process;
use abi::Errno;
use sys::fd::read_file;
use sys::log::{Text, warning};
use sys::settings::variable;

const FILE: &CStr = c"/etc/rdma/rsocket/preload_config";
const FILE_LIMIT: usize = 1 << 16;

pub fn number(name: &CStr) -> Option<c_int> {
    variable(name, |text| {
        let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
        let number = number.filter(|&number| number >= 0);
        if number.is_none() {
            warning!("{}={} is not a whole number; ignored", Text(name.to_bytes()), Text(text));
        }
        number
    })?
}

pub fn is_on(name: &CStr) -> bool {
    number(name).is_some_and(|number| number != 0)
}

pub fn duration(name: &CStr, default_milliseconds: c_int) -> Duration {
    Duration::from_millis(number(name).unwrap_or(default_milliseconds) as u64)
}

/// The families in which this program's TCP sockets may use RDMA.
#[derive(Clone, Copy)]
pub struct Selection {
    pub ipv4: bool,
    pub ipv6: bool,
}

/// A file without rules selects everything.
pub fn selection() -> Selection {
    let mut buffer = Vec::new();
    if buffer.try_reserve_exact(FILE_LIMIT).is_ok() {
        buffer.resize(FILE_LIMIT, 0);
    }
    let text = read_file(FILE, &mut buffer).unwrap_or_else(|error| {
        if error != Errno::ENOENT {
            warning!("preload_config is not read: {error}");
        }
        &[]
    });
    if text.len() == FILE_LIMIT {
        warning!("preload_config is read only as far as {FILE_LIMIT} bytes");
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let rules =
        lines.filter(|line| !line.is_empty() && !line.starts_with(b"#")).filter_map(|line| {
            let rule = parse_rule(line);
            if rule.is_none() {
                warning!("preload_config: \"{}\" is not: program domain type protocol", Text(line));
            }
            rule
        });
    let joined = rules.reduce(|a, b| Selection { ipv4: a.ipv4 || b.ipv4, ipv6: a.ipv6 || b.ipv6 });
    joined.unwrap_or(Selection { ipv4: true, ipv6: true })
}

/// What one line selects for this program.
fn parse_rule(line: &[u8]) -> Option<Selection> {
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let program = words.next()?;
    let domain = choice(words.next()?, &["AF_", "PF_"], &["INET", "INET6", "IB"])?;
    let kind = choice(words.next()?, &["SOCK_"], &["STREAM", "DGRAM"])?;
    let protocol = choice(words.next()?, &["IPPROTO_"], &["TCP", "UDP"])?;
    let applies = (program == b"*" || after(program, process::program_name()).is_some())
        && kind != "DGRAM"
        && protocol != "UDP";
    let selects = |family| applies && ["*", family].contains(&domain);
    Some(Selection { ipv4: selects("INET"), ipv6: selects("INET6") })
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
