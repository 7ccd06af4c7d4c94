//! The resolve exchange of the ibacm daemon. Its headers are in host byte order.

use std::net::IpAddr;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::path::CONNECTION_PATH;
use abi::sa::{ibv_path_data, ibv_path_record};

const VERSION: u8 = 1;
const RESOLVE: u8 = 0x01;
const OPCODE: u8 = 0x0F;

const KIND_IPV4: u16 = 0x02;
const KIND_IPV6: u16 = 0x03;
const KIND_PATH: u16 = 0x10;

const SOURCE: u32 = 1 << 0;
const DESTINATION: u32 = 1 << 1;
const NO_DELAY: u32 = 1 << 30;
const QUERY_SA: u32 = 1 << 31;

const MAX_ENTRIES: usize = 8;
pub const MAX_MESSAGE: usize = size_of::<Message>();

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Header {
    version: u8,
    opcode: u8,
    status: u8,
    scratch: [u8; 3],
    length: u16,
    transaction: u64,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
struct Entry {
    flags: u32,
    kind: u16,
    reserved: u16,
    value: [u8; 64],
}

impl Entry {
    fn new(flags: u32, kind: u16, value: &[u8]) -> Self {
        let mut entry = Self { flags, kind, ..FromZeros::new_zeroed() };
        let _ = value.write_to_prefix(&mut entry.value);
        entry
    }

    fn address(flags: u32, ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => Self::new(flags, KIND_IPV4, &ip.octets()),
            IpAddr::V6(ip) => Self::new(flags, KIND_IPV6, &ip.octets()),
        }
    }
}

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct Message {
    header: Header,
    entries: [Entry; MAX_ENTRIES],
}

impl Message {
    pub fn bytes(&self) -> &[u8] {
        crate::filled(self.as_bytes(), self.header.length.into())
    }
}

#[derive(Default)]
pub struct Query {
    pub source: Option<IpAddr>,
    pub destination: Option<IpAddr>,
    /// What is known of the path already; InfiniBand addresses go here.
    pub path: Option<ibv_path_record>,
    /// Asks for an answer from the daemon's cache alone.
    pub cached_only: bool,
    /// Has the daemon put `path` to the subnet administrator as it is. There must be no address.
    pub uncached: bool,
}

impl Query {
    pub fn encode(&self) -> Message {
        let no_delay = if self.cached_only { NO_DELAY } else { 0 };
        let query_sa = if self.uncached { QUERY_SA } else { 0 };
        let entries = [
            self.source.map(|ip| Entry::address(SOURCE, ip)),
            self.destination.map(|ip| Entry::address(DESTINATION | no_delay, ip)),
            self.path.map(|path| Entry::new(query_sa, KIND_PATH, path.as_bytes())),
        ];
        let mut message = Message::new_zeroed();
        message.header.version = VERSION;
        message.header.opcode = RESOLVE;
        message.header.length = size_of::<Header>() as u16;
        for (place, entry) in message.entries.iter_mut().zip(entries.into_iter().flatten()) {
            *place = entry;
            message.header.length += size_of::<Entry>() as u16;
        }
        message
    }
}

pub struct Answer {
    /// The source address that the daemon chose, when the query had none.
    pub source: Option<IpAddr>,
    paths: [ibv_path_data; MAX_ENTRIES],
    path_count: usize,
}

impl Answer {
    pub fn paths(&self) -> &[ibv_path_data] {
        crate::filled(&self.paths, self.path_count)
    }
}

#[derive(Debug, PartialEq)]
pub enum NoAnswer {
    /// More bytes may make it whole.
    Incomplete,
    Malformed,
    /// The daemon's status code.
    Refused(u8),
}

pub fn parse_reply(received: &[u8]) -> Result<Answer, NoAnswer> {
    let (header, _) = Header::read_from_prefix(received).map_err(|_| NoAnswer::Incomplete)?;
    let length = usize::from(header.length);
    let whole_entries = length % size_of::<Entry>() == size_of::<Header>();
    let ours = header.version == VERSION && header.opcode & OPCODE == RESOLVE;
    if !ours || !whole_entries || length > MAX_MESSAGE || received.len() > length {
        return Err(NoAnswer::Malformed);
    }
    if header.status != 0 {
        return Err(NoAnswer::Refused(header.status));
    }
    let body = received.get(size_of::<Header>()..length).ok_or(NoAnswer::Incomplete)?;
    let entries = body.chunks(size_of::<Entry>()).flat_map(Entry::read_from_bytes);

    let mut answer = Answer { source: None, paths: FromZeros::new_zeroed(), path_count: 0 };
    let paths = entries.clone().filter(|entry| entry.kind == KIND_PATH);
    for (place, entry) in answer.paths.iter_mut().zip(paths) {
        // The subnet administrator's answer comes back with the flags of our query.
        place.flags = if entry.flags == QUERY_SA { CONNECTION_PATH } else { entry.flags };
        place.path = zerocopy::transmute!(entry.value);
        answer.path_count += 1;
    }
    answer.source =
        entries.filter(|entry| entry.flags & SOURCE != 0).find_map(|entry| match entry.kind {
            KIND_IPV4 => entry.value.first_chunk::<4>().map(|&ip| ip.into()),
            KIND_IPV6 => entry.value.first_chunk::<16>().map(|&ip| ip.into()),
            _ => None,
        });
    Ok(answer)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply() -> Vec<u8> {
        let header = Header { version: 1, opcode: 0x81, length: 160, ..FromZeros::new_zeroed() };
        let path = Entry::new(0x2b, 0x10, &[7; 64]);
        [header.as_bytes(), path.as_bytes(), Entry::new(1, 2, &[192, 0, 2, 1]).as_bytes()].concat()
    }

    #[test]
    fn a_query_lists_source_then_destination() {
        let (source, destination) = (Some([192, 0, 2, 2].into()), Some([1; 16].into()));
        let message = Query { source, destination, cached_only: true, ..Query::default() }.encode();
        assert_eq!((message.bytes().len(), &message.bytes()[..3]), (160, &[1, 1, 0][..]));
        let [source, destination, ..] = message.entries;
        assert_eq!((source.flags, source.kind, source.value[3]), (1, 2, 2));
        assert_eq!((destination.flags, destination.kind), (0x4000_0002, 3));
    }

    #[test]
    fn a_reply_gives_paths_and_a_source() {
        let answer = parse_reply(&reply()).unwrap();
        assert_eq!(answer.source, Some([192, 0, 2, 1].into()));
        let [path] = answer.paths() else { panic!("not one path") };
        assert_eq!((path.flags, path.reserved, path.path.dgid.raw), (0x2b, 0, [7; 16]));
    }

    #[test]
    fn every_prefix_of_a_reply_asks_for_more() {
        let reply = reply();
        for length in 0..reply.len() {
            assert_eq!(parse_reply(&reply[..length]).err(), Some(NoAnswer::Incomplete));
        }
    }

    #[test]
    fn a_bad_header_is_final() {
        let with = |at: usize, bytes: &[u8]| {
            let mut reply = reply();
            reply[at..at + bytes.len()].copy_from_slice(bytes);
            parse_reply(&reply).err()
        };
        assert_eq!(with(0, &[2]), Some(NoAnswer::Malformed));
        assert_eq!(with(1, &[0x82]), Some(NoAnswer::Malformed));
        assert_eq!(with(2, &[3]), Some(NoAnswer::Refused(3)));
        for length in [0_u16, 15, 88, 161, 16 + 9 * 72] {
            assert_eq!(with(6, length.as_bytes()), Some(NoAnswer::Malformed));
        }
    }
}
