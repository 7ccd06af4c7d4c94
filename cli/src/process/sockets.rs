//! The kernel's TCP sockets.

use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

const STATES: [&str; 11] = [
    "established",
    "connecting",
    "accepting",
    "fin-wait-1",
    "fin-wait-2",
    "time-wait",
    "disconnected",
    "close-wait",
    "last-ack",
    "listening",
    "closing",
];
/// The timer that runs while the peer's window is closed.
const WINDOW_PROBE: &str = "04";

#[derive(Debug, PartialEq)]
pub struct TcpSocket {
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub state: &'static str,
    pub unsent: u64,
    /// For a listener, the clients that wait to be accepted.
    pub unread: u64,
    pub is_peer_full: bool,
}

/// The sockets of each network namespace that has been asked about, by their inodes.
#[derive(Default)]
pub struct TcpTables(HashMap<PathBuf, HashMap<u64, TcpSocket>>);

impl TcpTables {
    /// `directory` is a process's in `/proc`.
    pub fn of(&mut self, directory: &Path) -> &HashMap<u64, TcpSocket> {
        let namespace = fs::read_link(directory.join("ns/net")).unwrap_or(directory.into());
        self.0.entry(namespace).or_insert_with(|| {
            let read = |name| fs::read_to_string(directory.join(name)).unwrap_or_default();
            ["net/tcp", "net/tcp6"]
                .map(read)
                .iter()
                .flat_map(|it| it.lines())
                .filter_map(parse)
                .collect()
        })
    }
}

fn parse(line: &str) -> Option<(u64, TcpSocket)> {
    let fields = Vec::from_iter(line.split_whitespace());
    let [_, local, peer, state, queues, timer, _, _, _, inode, ..] = *fields else { return None };
    let (hex, (unsent, unread)) =
        (|text| u64::from_str_radix(text, 16).ok(), queues.split_once(':')?);
    let socket = TcpSocket {
        local: address(local)?,
        peer: address(peer)?,
        state: STATES.get(hex(state)?.checked_sub(1)? as usize)?,
        unsent: hex(unsent)?,
        unread: hex(unread)?,
        is_peer_full: timer.starts_with(WINDOW_PROBE),
    };
    Some((inode.parse().ok()?, socket))
}

/// The kernel prints each four bytes as a number in its own byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let word = |at| u32::from_str_radix(ip.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..ip.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let v4 = <[u8; 4]>::try_from(&*bytes).map(IpAddr::from);
    let ip = v4.or(<[u8; 16]>::try_from(&*bytes).map(IpAddr::from)).ok()?;
    Some((ip.to_canonical(), u16::from_str_radix(port, 16).ok()?).into())
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_addresses_queues_and_a_closed_window() {
        let line = "0: B80D0120000000000000000001000000:1D2F 0000000000000000FFFF0000020200C0:0050 01 \
                    00000100:00000002 04:00000015 00000000 0 0 4711 2";
        let (local, peer) =
            ("[2001:db8::1]:7471".parse().unwrap(), "192.0.2.2:80".parse().unwrap());
        let state = "established";
        let wanted = TcpSocket { local, peer, state, unsent: 256, unread: 2, is_peer_full: true };
        assert_eq!(parse(line), Some((4711, wanted)));
    }
}
