//! How the log names an id and its QP.

use std::fmt;

use proto::address::Address;
use verbs::Name;

#[derive(Clone, Copy, Default)]
pub struct Names {
    /// 0 until it has a kernel side.
    pub serial: u64,
    pub source: Option<Address>,
    pub destination: Option<Address>,
    /// The device and the number of its port.
    pub port: Option<(Name, u8)>,
}

impl fmt::Display for Names {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "id {}", self.serial)?;
        if let Some(source) = &self.source {
            write!(out, " at {source}")?;
        }
        // The kernel gives an id that is only bound a wildcard for its peer.
        if let Some(peer) = &self.destination
            && peer.ip().is_none_or(|ip| !ip.is_unspecified())
        {
            write!(out, " to {peer}")?;
        }
        if let Some((device, port)) = &self.port {
            write!(out, " on {device}/{port}")?;
        }
        Ok(())
    }
}

/// What a packet trace shows of a connection. A number that is not known is 0.
#[derive(Clone, Copy, Default)]
pub struct QpPath {
    pub qp: u32,
    pub peer_qp: u32,
    pub gid_index: Option<u8>,
    pub mtu_bytes: u16,
}

impl fmt::Display for QpPath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = |number: u32| Some(number).filter(|&it| it != 0);
        let facts = [
            ("QP", known(self.qp)),
            ("peer's QP", known(self.peer_qp)),
            ("GID index", self.gid_index.map(u32::from)),
            ("MTU", known(self.mtu_bytes.into())),
        ];
        let mut facts = facts.into_iter().filter_map(|(name, value)| Some((name, value?)));
        facts.try_for_each(|(name, value)| write!(out, ", {name} {value}"))
    }
}
