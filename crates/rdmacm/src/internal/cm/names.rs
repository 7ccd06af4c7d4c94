//! How the log names an id.

use std::fmt;

use proto::address::Address;
use verbs::Name;

#[derive(Clone, Copy, Default)]
pub struct Names {
    pub uid: u64,
    pub source: Option<Address>,
    pub destination: Option<Address>,
    /// The device and the number of its port.
    pub port: Option<(Name, u8)>,
}

impl fmt::Display for Names {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "id {:#x}", self.uid)?;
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
