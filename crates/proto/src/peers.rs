//! The rules of `RS_PEERS`, such as `192.0.2.0/24:5432`, `[2001:db8::]/32` or `:6379`.

use std::net::{IpAddr, SocketAddr};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rule {
    /// As IPv6, with the length of its prefix.
    subnet: (u128, u32),
    port: Option<u16>,
}

fn bits(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().to_bits(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

fn parse_subnet(text: &str) -> Option<(u128, u32)> {
    let (address, prefix) = text.split_once('/').map_or((text, None), |(a, b)| (a, Some(b)));
    let address = address.trim();
    let address = address.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(address);
    let ip: IpAddr = address.parse().ok()?;
    let width = if ip.is_ipv4() { 32 } else { 128 };
    let prefix = prefix.map_or(Some(width), |it| it.trim().parse().ok())?;
    (prefix <= width).then(|| (bits(ip), prefix + (128 - width)))
}

impl Rule {
    /// In one list.
    pub const MAX: usize = 256;

    /// The entries of a list, with the spaces around them taken off.
    pub fn entries(list: &[u8]) -> impl Iterator<Item = &[u8]> {
        let entries = list.split(|byte| b",\n".contains(byte)).map(<[u8]>::trim_ascii);
        entries.filter(|entry| !entry.is_empty())
    }

    pub fn parse(entry: &[u8]) -> Option<Self> {
        let entry = str::from_utf8(entry).ok()?;
        if let Some(subnet) = parse_subnet(entry) {
            return Some(Self { subnet, port: None });
        }
        let (subnet, port) = entry.rsplit_once(':')?;
        let subnet = if subnet.is_empty() { (0, 0) } else { parse_subnet(subnet)? };
        Some(Self { subnet, port: Some(port.trim().parse().ok().filter(|&port| port != 0)?) })
    }

    /// The subnet is the peer's. The port is the service's, which can be at either end.
    pub fn selects(&self, local: SocketAddr, peer: SocketAddr) -> bool {
        let (network, prefix) = self.subnet;
        (network ^ bits(peer.ip())).leading_zeros() >= prefix && self.selects_port(local, peer)
    }

    fn selects_port(&self, local: SocketAddr, peer: SocketAddr) -> bool {
        self.port.is_none_or(|port| port == local.port() || port == peer.port())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selects(list: &str, peer: &str) -> bool {
        let (local, peer) = ("198.51.100.1:40000".parse().unwrap(), peer.parse().unwrap());
        Rule::entries(list.as_bytes()).filter_map(Rule::parse).any(|it| it.selects(local, peer))
    }

    #[test]
    fn a_rule_selects_by_subnet_and_port() {
        let list = " 192.0.2.0/24:5432 ,\r\n:6379,,[2001:DB8::]/32, 2001:db9::/32:80, [::2]:22 ";
        for peer in ["192.0.2.9:5432", "[::ffff:192.0.2.9]:5432", "203.0.113.1:6379", "[::2]:22"] {
            assert!(selects(list, peer), "{peer}");
        }
        assert!(selects(list, "[2001:db8::7]:1") && selects(list, "[2001:db9::7]:80"));
        for peer in ["192.0.3.9:5432", "192.0.2.9:5433", "[2001:db9::7]:81", "[::2]:23"] {
            assert!(!selects(list, peer), "{peer}");
        }
        assert!(selects(":40000", "192.0.2.9:1") && !selects("0.0.0.0/0", "[2001:db8::7]:1"));
    }

    #[test]
    fn a_malformed_rule_is_none() {
        for entry in ["192.0.2.0/33", "192.0.2:80", ":", ":0", ":65536", "db:5432", "80", "/8"] {
            assert_eq!(Rule::parse(entry.as_bytes()), None, "{entry}");
        }
    }
}
