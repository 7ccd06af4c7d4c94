//! What the two ends of a stream rsocket send each other.
//!
//! Each end writes data straight into buffers that the other has offered, and then announces it
//! with a 32-bit message. Offers and iomaps are written into a table in the other's memory.

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const VERSION: u8 = 1;
/// Begins our addition to the handshake. Upstream does not look beyond its own.
const TRAILER_MARK: [u8; 4] = *b"RSb1";

bitflags::bitflags! {
    struct Flags: u8 {
        const BIG_ENDIAN = 1 << 0;
        const IOMAP = 1 << 1;
        /// This and the next are ours alone. Upstream ignores flags that it does not know.
        const GREETS = 1 << 6;
        const ANSWERS_READS = 1 << 7;
    }
}

/// How many offers our table holds. The iomaps follow them.
pub const OFFER_SLOTS: u32 = 2;
pub const OFFER_SIZE: usize = size_of::<Extent>();
pub const IOMAP_SIZE: usize = size_of::<Iomap>();
pub const HELLO_SIZE: usize = size_of::<RawHello>() + size_of::<Trailer>();

/// Memory that can be written remotely.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
pub struct Extent {
    pub address: u64,
    pub key: u32,
    pub length: u32,
}

impl Extent {
    pub fn swapped(self) -> Self {
        Self {
            address: self.address.swap_bytes(),
            key: self.key.swap_bytes(),
            length: self.length.swap_bytes(),
        }
    }

    /// The `length` bytes from `offset` on. The peer's adapter checks them against the key.
    pub fn part(self, offset: u64, length: u32) -> Self {
        Self { address: self.address.wrapping_add(offset), key: self.key, length }
    }

    pub fn wraps(self) -> bool {
        self.address.checked_add(self.length.into()).is_none()
    }
}

/// A program's buffer, and the offset by which the peer's `riowrite` names it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
pub struct Iomap {
    pub offset: u64,
    pub extent: Extent,
}

impl Iomap {
    /// What the map has from `offset` on, if it covers it.
    pub fn from(self, offset: u64) -> Option<Extent> {
        let skipped = u32::try_from(offset.checked_sub(self.offset)?).ok()?;
        let left = self.extent.length.checked_sub(skipped).filter(|&left| left > 0)?;
        Some(self.extent.part(skipped.into(), left))
    }
}

/// The most iomap slots, up to `wanted`, that the handshake's one byte can state.
pub fn iomap_slots(wanted: u32) -> u16 {
    decode_slots(encode_slots(wanted))
}

/// Up to 128 as it is, and beyond that in units of 256.
fn encode_slots(slots: u32) -> u8 {
    if slots <= 128 { slots as u8 } else { 128 | (slots >> 8).min(127) as u8 }
}

fn decode_slots(byte: u8) -> u16 {
    if byte <= 128 { byte.into() } else { u16::from(byte & 127) << 8 }
}

/// The private data of the connection request and of its reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hello {
    /// The order in which its table is to be written.
    pub big_endian: bool,
    /// How many data messages it takes before it grants more.
    pub credits: u16,
    pub iomap_slots: u16,
    /// Its table can be read, which is how to probe it on iWARP.
    pub answers_reads: bool,
    /// As a client it sends a first message at once, if the server has this too and so expects one.
    pub greets: bool,
    /// Its length counts offers, not bytes.
    pub table: Extent,
    pub first_offer: Extent,
    /// The full size of its receive buffer, of which the first offer may be only a part. An end
    /// that states it makes and takes promises, answers a recall, and knows short data.
    pub capacity: Option<u32>,
}

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct RawExtent(U64, U32, U32);

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct RawHello {
    version: u8,
    flags: u8,
    credits: U16,
    reserved: [u8; 3],
    iomap_slots: u8,
    table: RawExtent,
    first_offer: RawExtent,
}

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Trailer {
    mark: [u8; 4],
    capacity: U32,
}

#[repr(C)]
#[derive(IntoBytes, Immutable)]
struct WholeHello(RawHello, Trailer);

impl Hello {
    /// The size of its receive buffer, as far as that is known.
    #[inline]
    pub fn receive_bytes(&self) -> u32 {
        self.capacity.unwrap_or(self.first_offer.length)
    }

    pub fn encode(&self) -> [u8; HELLO_SIZE] {
        let raw = |it: Extent| RawExtent(it.address.into(), it.key.into(), it.length.into());
        let mut flags = Flags::IOMAP;
        flags.set(Flags::BIG_ENDIAN, self.big_endian);
        flags.set(Flags::ANSWERS_READS, self.answers_reads);
        flags.set(Flags::GREETS, self.greets);
        let mark = if self.capacity.is_some() { TRAILER_MARK } else { [0; 4] };
        let trailer = Trailer { mark, capacity: self.capacity.unwrap_or(0).into() };
        let hello = RawHello {
            version: VERSION,
            flags: flags.bits(),
            credits: self.credits.into(),
            reserved: [0; 3],
            iomap_slots: encode_slots(self.iomap_slots.into()),
            table: raw(self.table),
            first_offer: raw(self.first_offer),
        };
        zerocopy::transmute!(WholeHello(hello, trailer))
    }

    /// InfiniBand pads private data with zeros, so a short one shows as impossible values.
    pub fn parse(data: &[u8]) -> Result<Self, Violation> {
        let (raw, rest) = RawHello::read_from_prefix(data)
            .map_err(|_| Violation("the handshake is too short"))?;
        let extent =
            |it: RawExtent| Extent { address: it.0.get(), key: it.1.get(), length: it.2.get() };
        let flags = Flags::from_bits_truncate(raw.flags);
        let trailer = Trailer::read_from_prefix(rest).ok().filter(|it| it.0.mark == TRAILER_MARK);
        let hello = Self {
            big_endian: flags.contains(Flags::BIG_ENDIAN),
            credits: raw.credits.get(),
            iomap_slots: if flags.contains(Flags::IOMAP) {
                decode_slots(raw.iomap_slots)
            } else {
                0
            },
            answers_reads: flags.contains(Flags::ANSWERS_READS),
            greets: flags.contains(Flags::GREETS),
            table: extent(raw.table),
            first_offer: extent(raw.first_offer),
            capacity: trailer.map(|(it, _)| it.capacity.get()),
        };
        if raw.version != VERSION {
            Err(Violation("the handshake is not that of an rsocket"))
        } else if hello.credits == 0 {
            Err(Violation("the handshake grants no credit"))
        } else if !(OFFER_SLOTS..=u16::MAX.into()).contains(&hello.table.length)
            || hello.table.wraps()
        {
            Err(Violation("the handshake has an impossible table"))
        } else if !(1..=hello.receive_bytes()).contains(&hello.first_offer.length)
            || hello.first_offer.wraps()
        {
            Err(Violation("the handshake offers an impossible buffer"))
        } else {
            Ok(hello)
        }
    }
}

/// Something that no correct peer does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Violation(pub &'static str);

pub(super) const RESERVED_TYPE: Violation = Violation("a message has a reserved type");

/// How a sender ends its side, from the mildest to the most final.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Ending {
    /// It sends no more.
    Shutdown,
    /// It neither sends nor receives.
    Disconnect,
    /// It has discarded data. Upstream ignores this one, and sees the disconnect that follows.
    Reset,
}

/// How far a receiver will take the stream without its program: the low 13 bits of that position,
/// counted in sixteenths of its capacity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Promise(u16);

impl Promise {
    /// What a peer that takes no promises is sent.
    pub const NONE: Self = Self(0);
    const RANGE: u64 = 1 << (VALUE_BITS - u16::BITS);

    fn unit(capacity: u32) -> u64 {
        (capacity / 16).max(1).into()
    }

    pub fn new(position: u64, capacity: u32) -> Self {
        Self((position / Self::unit(capacity) % Self::RANGE) as u16)
    }

    /// `None` if it is behind what has been `sent`.
    pub fn position(self, sent: u64, capacity: u32) -> Option<u64> {
        let (unit, now) = (Self::unit(capacity), sent / Self::unit(capacity));
        let ahead = u64::from(self.0).wrapping_sub(now) % Self::RANGE;
        (ahead < Self::RANGE / 2).then(|| (now + ahead) * unit)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Message {
    /// So many bytes were written.
    Data(u32),
    /// As `Data` of fewer than [`SHORT_DATA`] bytes, with the credits of a `Grant`.
    ShortData(u32, u16),
    /// Data messages may be sent until their count reaches this. An offer may have been written.
    Grant(u16, Promise),
    /// This iomap slot was written.
    Iomap(u32),
    End(Ending),
    /// The receiver wants its offers back.
    Recall,
    /// The sender has forgotten them.
    Release,
    /// A control message that means nothing to us.
    Ignored,
}

const VALUE_BITS: u32 = 29;
pub const SHORT_DATA: u32 = 1 << (VALUE_BITS - u16::BITS);
const DATA: u32 = 0;
const DATA_AND_CREDITS: u32 = 1;
const GRANT: u32 = 4;
const IOMAP: u32 = 6;
const CONTROL: u32 = 7;

impl Message {
    #[inline]
    pub fn encode(self) -> u32 {
        let (kind, value) = match self {
            Self::Data(length) => (DATA, length),
            Self::ShortData(length, limit) => (DATA_AND_CREDITS, length << 16 | u32::from(limit)),
            Self::Grant(limit, promise) => (GRANT, u32::from(promise.0) << 16 | u32::from(limit)),
            Self::Iomap(slot) => (IOMAP, slot),
            Self::End(Ending::Disconnect) => (CONTROL, 0),
            Self::Ignored => (CONTROL, 1),
            Self::End(Ending::Shutdown) => (CONTROL, 2),
            Self::End(Ending::Reset) => (CONTROL, 3),
            Self::Recall => (CONTROL, 4),
            Self::Release => (CONTROL, 5),
        };
        kind << VALUE_BITS | value
    }

    #[inline]
    pub fn parse(word: u32) -> Result<Self, Violation> {
        Ok(match (word >> VALUE_BITS, word & ((1 << VALUE_BITS) - 1)) {
            (DATA, length) => Self::Data(length),
            (DATA_AND_CREDITS, value) => Self::ShortData(value >> 16, value as u16),
            (GRANT, value) => Self::Grant(value as u16, Promise((value >> 16) as u16)),
            (IOMAP, slot) => Self::Iomap(slot),
            (CONTROL, 0) => Self::End(Ending::Disconnect),
            (CONTROL, 2) => Self::End(Ending::Shutdown),
            (CONTROL, 3) => Self::End(Ending::Reset),
            (CONTROL, 4) => Self::Recall,
            (CONTROL, 5) => Self::Release,
            (CONTROL, _) => Self::Ignored,
            _ => return Err(RESERVED_TYPE),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELLO: Hello = Hello {
        big_endian: false,
        credits: 384,
        iomap_slots: 512,
        answers_reads: false,
        greets: false,
        table: Extent { address: 0x0102_0304_0506_0708, key: 9, length: 2 },
        first_offer: Extent { address: 10, key: 11, length: 0x1_0000 },
        capacity: Some(0x2_0000),
    };

    #[test]
    fn a_handshake_has_its_documented_bytes() {
        let bytes = HELLO.encode();
        assert_eq!(
            bytes[..24],
            [1, 2, 1, 128, 0, 0, 0, 130, 1, 2, 3, 4, 5, 6, 7, 8, 0, 0, 0, 9, 0, 0, 0, 2]
        );
        assert_eq!(bytes[24..40], [0, 0, 0, 0, 0, 0, 0, 10, 0, 0, 0, 11, 0, 1, 0, 0]);
        assert_eq!(bytes[40..], *b"RSb1\0\x02\0\0");
        assert_eq!(Hello::parse(&bytes), Ok(HELLO));
    }

    #[test]
    fn only_our_own_trailer_states_a_capacity_and_it_must_hold_the_first_offer() {
        let mut bytes = HELLO.encode();
        let plain = Ok(Hello { capacity: None, ..HELLO });
        assert_eq!(Hello::parse(&bytes[..40]), plain);
        bytes[40] = b'x';
        assert_eq!(Hello::parse(&bytes), plain);
        assert!(Hello::parse(&Hello { capacity: Some(0xFFFF), ..HELLO }.encode()).is_err());
    }

    #[test]
    fn a_promise_is_rounded_down_and_survives_wrapping() {
        let (capacity, sent) = (1600, 8191 * 100 + 50);
        assert_eq!(Promise::new(sent + 1600, capacity).position(sent, capacity), Some(sent + 1550));
        assert_eq!(Promise::new(sent - 100, capacity).position(sent, capacity), None);
    }

    #[test]
    fn a_cut_handshake_is_refused_with_or_without_padding() {
        for length in 0..=37 {
            let mut bytes = HELLO.encode()[..length].to_vec();
            assert!(Hello::parse(&bytes).is_err());
            bytes.resize(56, 0);
            assert!(Hello::parse(&bytes).is_err(), "{length} bytes");
        }
    }

    #[test]
    fn iomap_slots_round_down_to_what_can_be_stated() {
        assert_eq!(
            [0, 128, 255, 256, 700, u32::MAX].map(iomap_slots),
            [0, 128, 128, 256, 512, 32512]
        );
    }

    #[test]
    fn an_iomap_covers_its_own_bytes_only() {
        let map = Iomap { offset: 100, extent: Extent { address: 5000, key: 1, length: 10 } };
        assert_eq!(map.from(109), Some(Extent { address: 5009, key: 1, length: 1 }));
        assert_eq!([99, 110, u64::MAX].map(|offset| map.from(offset)), [None; 3]);
    }

    #[test]
    fn messages_have_their_documented_words() {
        let words = [0x0000_0040, 0x8000_0180, 0xC000_0001, 0xE000_0000, 0xE000_0002];
        let [disconnect, shutdown] = [Ending::Disconnect, Ending::Shutdown].map(Message::End);
        let grant = Message::Grant(384, Promise::NONE);
        let messages = [Message::Data(64), grant, Message::Iomap(1), disconnect, shutdown];
        let (short, promise) = (Message::ShortData(64, 3), Message::Grant(1, Promise(2)));
        let ours = [short, promise, Message::Recall, Message::Release];
        assert_eq!(ours.map(Message::encode), [0x2040_0003, 0x8002_0001, 0xE000_0004, 0xE000_0005]);
        assert_eq!(ours.map(|it| Message::parse(it.encode())), ours.map(Ok));
        assert_eq!(messages.map(Message::encode), words);
        assert_eq!(words.map(Message::parse), messages.map(Ok));
        assert!([2, 3, 5].iter().all(|kind| Message::parse(kind << 29).is_err()));
    }
}
