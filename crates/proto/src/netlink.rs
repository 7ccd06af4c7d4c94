//! The one netlink exchange that we make: asking where the connection manager's device node is.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `RDMA_NLDEV_CMD_GET_CHARDEV` of the client `RDMA_NL_NLDEV`.
const GET_CHARDEV: u16 = 5 << 10 | 15;
const ATTRIBUTE_TYPE: u16 = 69;
const ATTRIBUTE_NAME: u16 = 70;
const ATTRIBUTE_ABI: u16 = 71;
const ATTRIBUTE_NUMBER: u16 = 72;

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    port: u32,
}

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct AttributeHeader {
    length: u16,
    kind: u16,
}

#[repr(C)]
#[derive(IntoBytes, Immutable)]
pub struct Request(Header, AttributeHeader, [u8; 8]);

pub const REQUEST: Request = Request(
    Header {
        length: size_of::<Request>() as u32,
        kind: GET_CHARDEV,
        flags: libc::NLM_F_REQUEST as u16,
        sequence: 1,
        port: 0,
    },
    AttributeHeader { length: 12, kind: ATTRIBUTE_TYPE },
    *b"rdma_cm\0",
);

#[derive(Debug, PartialEq)]
pub struct DeviceNode<'a> {
    /// A plain file name.
    pub name: &'a str,
    pub abi: u32,
    pub major: u32,
    pub minor: u32,
}

/// `None` for a refusal, or anything else that is not a whole answer.
pub fn parse_reply(message: &[u8]) -> Option<DeviceNode<'_>> {
    let (header, _) = Header::read_from_prefix(message).ok()?;
    let attributes = message.get(size_of::<Header>()..header.length as usize)?;
    let attributes = (header.kind == GET_CHARDEV).then_some(attributes)?;
    let number = |kind| u64::read_from_bytes(attribute(attributes, kind)?).ok();

    let name = str::from_utf8(attribute(attributes, ATTRIBUTE_NAME)?.strip_suffix(b"\0")?).ok()?;
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    // The kernel puts the major number between the low byte of the minor and its other bits.
    let device = number(ATTRIBUTE_NUMBER)? as u32;
    (!name.is_empty() && name.bytes().all(plain)).then_some(DeviceNode {
        name,
        abi: number(ATTRIBUTE_ABI)? as u32,
        major: device >> 8 & 0xFFF,
        minor: device & 0xFF | device >> 20 << 8,
    })
}

fn attribute(mut attributes: &[u8], kind: u16) -> Option<&[u8]> {
    loop {
        let (header, _) = AttributeHeader::read_from_prefix(attributes).ok()?;
        let length = usize::from(header.length);
        let value = attributes.get(size_of::<AttributeHeader>()..length)?;
        if header.kind == kind {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(name: &[u8]) -> Vec<u8> {
        let mut body = Vec::new();
        let (device, abi) = (0x0010_0a7b_u64, 4_u64);
        for (kind, value) in [(70, name), (72, device.as_bytes()), (71, abi.as_bytes())] {
            body.extend(AttributeHeader { length: 4 + value.len() as u16, kind }.as_bytes());
            body.extend(value);
            body.resize(body.len().next_multiple_of(4), 0);
        }
        let header = Header { length: 16 + body.len() as u32, ..REQUEST.0 };
        [header.as_bytes(), &body].concat()
    }

    #[test]
    fn a_reply_names_the_node() {
        let node = DeviceNode { name: "cm", abi: 4, major: 10, minor: 0x17b };
        assert_eq!(parse_reply(&reply(b"cm\0")), Some(node));
    }

    #[test]
    fn a_cut_reply_or_a_path_for_a_name_is_refused() {
        let whole = reply(b"rdma_cm\0");
        assert!((0..whole.len()).all(|length| parse_reply(&whole[..length]).is_none()));
        assert_eq!(parse_reply(&reply(b"../mem\0")), None);
    }
}
