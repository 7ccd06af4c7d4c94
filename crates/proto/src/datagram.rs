//! The two headers of a datagram rsocket.
//!
//! Datagrams start out over the kernel's UDP, where each names the sender's QP. Once the peer's
//! QP is known they go there, and each names the sender's address instead.

use std::net::{IpAddr, SocketAddr};

/// The size of the buffers on both ends, which hold the header of the QP path too.
pub const BUFFER: usize = 2048;

const UDP_TAG: [u8; 4] = [0x55; 4];
const UDP_DATA: u8 = 0;
const UDP_REPLY: u8 = 7;

/// A header of either kind.
pub struct Header {
    bytes: [u8; 28],
    length: usize,
}

impl Header {
    /// `front`, with the address after it.
    fn new(front: &[u8], ip: IpAddr) -> Self {
        let (v4, v6);
        let address: &[u8] = match ip {
            IpAddr::V4(ip) => {
                v4 = ip.octets();
                &v4
            }
            IpAddr::V6(ip) => {
                v6 = ip.octets();
                &v6
            }
        };
        let mut bytes = [0; 28];
        for (to, from) in bytes.iter_mut().zip(front.iter().chain(address)) {
            *to = *from;
        }
        Self { bytes, length: front.len() + address.len() }
    }

    pub fn for_qp(source: SocketAddr) -> Self {
        let [high, low] = source.port().to_be_bytes();
        match source.ip() {
            ip @ IpAddr::V4(_) => Self::new(&[4, 8, high, low], ip),
            // A flow label comes before the address.
            ip @ IpAddr::V6(_) => Self::new(&[6, 24, high, low, 0, 0, 0, 0], ip),
        }
    }

    pub fn for_udp(source: IpAddr, introduction: Introduction) -> Self {
        let (version, length) = if source.is_ipv4() { (4, 16) } else { (6, 28) };
        let kind = if introduction.has_data { UDP_DATA } else { UDP_REPLY };
        let ([t0, t1, t2, t3], [_, q0, q1, q2]) = (UDP_TAG, introduction.qp.to_be_bytes());
        Self::new(&[t0, t1, t2, t3, version, kind, length, 0, 0, q0, q1, q2], source)
    }

    pub fn bytes(&self) -> &[u8] {
        crate::filled(&self.bytes, self.length)
    }
}

/// The largest datagram to or from `ip`.
pub fn max_payload(ip: IpAddr) -> usize {
    BUFFER - Header::for_qp((ip, 0).into()).length
}

/// What a UDP header says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Introduction {
    /// Zero if the sender has no RDMA device on this route.
    pub qp: u32,
    /// A datagram, to be answered with an introduction that has none.
    pub has_data: bool,
}

/// Returns the payload too.
pub fn parse_udp(packet: &[u8]) -> Option<(Introduction, &[u8])> {
    let &[version, kind, length, _, _, q0, q1, q2] =
        packet.strip_prefix(&UDP_TAG)?.first_chunk()?;
    let payload =
        matches!((version, length), (4, 16) | (6, 28)).then(|| packet.get(length.into()..))??;
    Some((
        Introduction { qp: u32::from_be_bytes([0, q0, q1, q2]), has_data: kind == UDP_DATA },
        payload,
    ))
}

/// Returns the sender and the payload.
pub fn parse_qp(packet: &[u8]) -> Option<(SocketAddr, &[u8])> {
    let (&[version, length, high, low], rest) = packet.split_first_chunk()?;
    let (ip, payload) = match (version, length) {
        (4, 8) => {
            rest.split_first_chunk::<4>().map(|(&ip, payload)| (IpAddr::from(ip), payload))?
        }
        (6, 24) => {
            rest.get(4..)?.split_first_chunk::<16>().map(|(&ip, payload)| (ip.into(), payload))?
        }
        _ => return None,
    };
    Some(((ip, u16::from_be_bytes([high, low])).into(), payload))
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTRODUCTION: Introduction = Introduction { qp: 0x01_0203, has_data: false };

    #[test]
    fn ipv4_headers_have_their_documented_bytes() {
        let source: SocketAddr = "192.0.2.1:258".parse().unwrap();
        assert_eq!(Header::for_qp(source).bytes(), [4, 8, 1, 2, 192, 0, 2, 1]);
        assert_eq!(
            Header::for_udp(source.ip(), INTRODUCTION).bytes(),
            [0x55, 0x55, 0x55, 0x55, 4, 7, 16, 0, 0, 1, 2, 3, 192, 0, 2, 1]
        );
    }

    #[test]
    fn a_whole_header_parses_and_a_cut_one_does_not() {
        for (source, limit) in [("192.0.2.1:258", 2040), ("[2001:db8::1]:258", 2024)] {
            let source: SocketAddr = source.parse().unwrap();
            let (qp, udp) = (Header::for_qp(source), Header::for_udp(source.ip(), INTRODUCTION));
            assert_eq!(parse_qp(&[qp.bytes(), b"x"].concat()), Some((source, &b"x"[..])));
            assert_eq!(parse_udp(&[udp.bytes(), b"x"].concat()), Some((INTRODUCTION, &b"x"[..])));
            assert!((0..qp.length).all(|cut| parse_qp(&qp.bytes[..cut]).is_none()));
            assert!((0..udp.length).all(|cut| parse_udp(&udp.bytes[..cut]).is_none()));
            assert_eq!(max_payload(source.ip()), limit);
        }
    }
}
