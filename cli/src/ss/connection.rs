//! What a record, and for the preload the kernel, says of a listener or a connection.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use proto::address::Address;
use proto::status::{Bytes, Header, Kind, Record, State};
use zerocopy::FromZeros;

use crate::process::{Process, Table, TcpSocket, TcpTables, text_of};

const READER: &str = "the peer's reader";
const PROGRAM: &str = "this program";
const ACK: &str = "an ack";
const REPLY: &str = "a reply";

#[derive(Default)]
pub struct Connection {
    pub pid: u32,
    pub program: Rc<str>,
    /// With the pid, it names the connection from one listing to the next.
    pub key: (u64, u64),
    pub kind: &'static str,
    pub id: Option<u64>,
    pub fd: Option<u32>,
    pub local: String,
    pub peer: String,
    pub state: &'static str,
    pub is_on_tcp: bool,
    pub device: Option<(String, u8)>,
    pub qp: Option<u32>,
    pub peer_qp: Option<u32>,
    pub counts: Option<Counts>,
    pub waits_for: Option<&'static str>,
    pub reason: Option<String>,
}

/// In bytes, but for the last.
pub struct Counts {
    pub sent: u64,
    pub received: u64,
    pub unsent: u64,
    pub unread: u64,
    pub pinned: u64,
    pub idle_ms: u64,
}

fn is_set(flag: &AtomicU8) -> bool {
    flag.load(Relaxed) != 0
}

fn address_in(bytes: &Bytes<6>) -> Option<Address> {
    Address::from_storage(&Address::from_bytes(&Vec::from_iter(bytes.load())).ok()?.storage())
}

impl Counts {
    fn of(record: &Record) -> Self {
        let active_at = Some(record.active_at.load(Relaxed)).filter(|&time| time != 0);
        Self {
            sent: record.sent.load(Relaxed),
            received: record.received.load(Relaxed),
            unsent: record.unsent.load(Relaxed),
            unread: record.unread.load(Relaxed),
            pinned: record.pinned.load(Relaxed),
            idle_ms: active_at.map_or(0, |time| os::time::now_ms().saturating_sub(time)),
        }
    }

    fn waits_for(&self, record: &Record, is_peer_full: bool) -> Option<&'static str> {
        let waits = [
            (is_peer_full || is_set(&record.is_peer_full), READER),
            (self.unsent > 0, ACK),
            (self.unread > 0 || is_set(&record.is_unaccepted), PROGRAM),
            (is_set(&record.awaits_reply), REPLY),
        ];
        waits.into_iter().find_map(|(holds, what)| holds.then_some(what))
    }
}

impl Connection {
    /// With what the record says of RDMA.
    fn on_rdma(record: &Record) -> Self {
        let (device, number) = (text_of(&record.device), |it: u32| (it != 0).then_some(it));
        Self {
            id: Some(record.serial.load(Relaxed)),
            device: (!device.is_empty()).then(|| (device, record.port.load(Relaxed))),
            qp: number(record.qp.load(Relaxed)),
            peer_qp: number(record.peer_qp.load(Relaxed)),
            ..Self::default()
        }
    }

    fn of_id(record: &Record, table: &Table) -> Option<Self> {
        let state = State::from_code(record.state.load(Relaxed))?;
        let kind = Kind::from_code(record.kind.load(Relaxed))?;
        let (local, peer) = (address_in(&record.local), address_in(&record.peer));
        let any = Address::any(local.or(peer).map_or(libc::AF_INET, |it| it.family()));
        let counts = (kind == Kind::Socket).then(|| Counts::of(record));
        let waits_for = match state {
            State::Resolving | State::Connecting | State::Accepting | State::Disconnecting => {
                Some(REPLY)
            }
            State::Resolved | State::Requested | State::Responded => Some(PROGRAM),
            State::Destroyed => Some(ACK),
            State::Established => counts.as_ref().and_then(|it| it.waits_for(record, false)),
            _ => counts.as_ref().filter(|it| it.unread > 0).map(|_| PROGRAM),
        };
        Some(Self {
            key: (table.inode(), record.serial.load(Relaxed)),
            kind: kind.name(),
            local: local.unwrap_or(any).unmapped().to_string(),
            peer: peer.unwrap_or(any).unmapped().to_string(),
            state: state.name(),
            counts,
            waits_for,
            ..Self::on_rdma(record)
        })
    }

    fn of_tcp(socket: &TcpSocket, record: Option<&Record>, header: &Header) -> Self {
        let blank = Record::new_zeroed();
        let (is_known, record) = (record.is_some(), record.unwrap_or(&blank));
        let (is_on_rdma, is_listener) = (is_set(&record.is_on_rdma), socket.state == "listening");
        let mut counts = Counts::of(record);
        // On RDMA the kernel holds only the preload's own marker.
        if !is_on_rdma && socket.state != "connecting" {
            counts.unsent = counts.unsent.saturating_add(socket.unsent);
            counts.unread = counts.unread.saturating_add(socket.unread);
        }
        let tally = record.reason.load(Relaxed).checked_sub(1);
        let reason = match tally.and_then(|at| header.tallies.get(usize::from(at))) {
            _ if is_on_rdma => None,
            _ if is_listener => Some("a listener is always the kernel's".into()),
            Some(tally) => Some(text_of(&tally.text)),
            None if is_known => Some("its reason found no room in the table".into()),
            None => Some("the preload does not follow it, as under a seccomp filter".into()),
        };
        Self {
            kind: Kind::Preloaded.name(),
            local: socket.local.to_string(),
            peer: socket.peer.to_string(),
            state: socket.state,
            is_on_tcp: !is_on_rdma,
            waits_for: match socket.state {
                "connecting" => Some(REPLY),
                _ => counts.waits_for(record, socket.is_peer_full),
            },
            counts: (!is_listener).then_some(counts),
            reason,
            ..if is_on_rdma { Self::on_rdma(record) } else { Self::default() }
        }
    }
}

/// `records` are the preload's, by descriptor.
fn preloaded(
    process: &Process,
    header: &Header,
    records: &HashMap<u32, Record>,
    tcp: &mut TcpTables,
) -> Vec<Connection> {
    let (sockets, mut seen) = (tcp.of(process.directory()), HashSet::new());
    // Of a socket's descriptors, only one is in a record.
    let mut descriptors = Vec::from_iter(process.sockets());
    descriptors.sort_by_key(|(fd, _)| !records.contains_key(fd));
    descriptors.retain(|&(_, inode)| seen.insert(inode));
    let list = |(fd, inode): (u32, u64)| {
        let record = records.get(&fd);
        if record.is_some_and(|it| it.state.load(Relaxed) == State::Relayed as u8) {
            return None;
        }
        Some(Connection {
            key: (0, inode),
            fd: Some(fd),
            ..Connection::of_tcp(sockets.get(&inode)?, record, header)
        })
    };
    descriptors.into_iter().filter_map(list).collect()
}

pub fn all_of(process: &Process, tcp: &mut TcpTables) -> Vec<Connection> {
    let mut connections = Vec::new();
    for (table, header) in process.tables().iter().filter_map(|it| Some((it, it.header()?))) {
        let mut sockets = HashMap::new();
        for record in table.records(&header) {
            if record.kind.load(Relaxed) == Kind::Preloaded as u8 {
                sockets.insert(record.fd.load(Relaxed), record);
            } else {
                connections.extend(Connection::of_id(&record, table));
            }
        }
        if is_set(&header.is_preload) {
            connections.extend(preloaded(process, &header, &sockets, tcp));
        }
    }
    let program: Rc<str> = process.program().into();
    for connection in &mut connections {
        (connection.pid, connection.program) = (process.pid(), program.clone());
    }
    connections.sort_by_key(|it| (it.state != "listening", it.fd, it.key));
    connections
}
