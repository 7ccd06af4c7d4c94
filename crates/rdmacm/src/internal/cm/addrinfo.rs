//! `rdma_getaddrinfo`: by DNS, or from the administrator of each InfiniBand subnet in turn.

use std::ffi::CStr;

use abi::Errno;
use abi::address::sockaddr_ib;
use abi::cma::*;
use abi::verbs::{IBV_LINK_LAYER_INFINIBAND, IBV_QPT_RC};
use os::cancel;
use proto::address::{Address, ib_service};
use zerocopy::FromZeros;

use super::channel::Channel;
use super::device::{self, Device};
use super::event::{RawEvent, fresh_uid};
use super::explain;
use super::id::Id;
use crate::internal::diagnose::Result;
use crate::internal::resolve::{self, AddrInfo, LookupError};

#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub node: Option<&'a CStr>,
    pub service: Option<&'a CStr>,
    pub hints: Option<&'a AddrInfo>,
}

impl<'a> Query<'a> {
    /// The service to ask the subnet administrator for, or `None` if the query is for DNS.
    pub fn for_administrator(&self) -> abi::Result<Option<&'a CStr>> {
        let flags = self.hints.map_or(0, |hints| hints.flags);
        if flags & RAI_SA == 0 {
            let is_empty = self.node.is_none() && self.service.is_none() && self.hints.is_none();
            if is_empty { Err(Errno::EINVAL) } else { Ok(None) }
        } else if self.node.is_some() || flags & RAI_DNS != 0 {
            Err(Errno::EOPNOTSUPP)
        } else {
            self.service.map(Some).ok_or(Errno::EINVAL)
        }
    }

    /// Logs its failures, since the error has no room for their causes. A cancellation point.
    pub fn run(&self) -> std::result::Result<Vec<AddrInfo>, LookupError> {
        let logged = |failure| explain::logged_alone(failure).errno();
        let service = self.for_administrator()?;
        device::require_any().map_err(logged)?;
        match service {
            Some(service) => Ok(query_every_subnet(service).map_err(logged)?),
            None => resolve::look_up(self.node, self.service, self.hints),
        }
    }
}

/// The records from the first active InfiniBand port whose subnet knows `service`.
fn query_every_subnet(service: &CStr) -> Result<Vec<AddrInfo>> {
    let ends_search =
        |error: Errno| error.is_shortage() || [Errno::ENOSYS, Errno::EINTR].contains(&error);
    cancel::owning(device::all(|failure| explain::warn_alone(&failure))?, |devices| {
        for device in devices.iter() {
            let ports = (1..=device.limits().phys_port_cnt).filter(|&port| {
                device.link_layer(port) == Some(IBV_LINK_LAYER_INFINIBAND)
                    && !device.port_is_down(port)
            });
            for port in ports {
                match query_subnet(device, port, service) {
                    Err(failure) if !ends_search(failure.errno()) => explain::warn_alone(&failure),
                    result => return result,
                }
            }
        }
        Err(Errno::ENOENT.into())
    })
}

fn query_subnet(device: &Device, port: u8, service: &CStr) -> Result<Vec<AddrInfo>> {
    let gid = device.context().query_gid(port, 0)?;
    let channel = Channel::open()?;
    let id = Id::create(channel.fd(), fresh_uid(), RDMA_PS_IB, IBV_QPT_RC)?;
    let mut found = cancel::owning((id, channel), |(id, channel)| -> Result<_> {
        id.bind(&Address::from_ib(sockaddr_ib { sib_addr: gid, ..FromZeros::new_zeroed() }))?;
        id.begin_lookup()?;
        id.query_administrator(service)?;
        loop {
            let raw = RawEvent::fetch(channel.fd())?;
            if let Some(event) = id.handle_event(&raw, None)
                && !event.is_notice()
            {
                event.outcome()?;
                return Ok(id.take_lookup(|found| Ok(std::mem::take(found)))?);
            }
        }
    })?;
    for entry in &mut found {
        let pkey = entry.destination.and_then(|it| it.as_ib()).map_or(0, |it| it.sib_pkey);
        entry.source = Some(Address::from_ib(ib_service(gid, pkey, RDMA_PS_IB.cast_signed(), 0)));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_administrator_takes_a_service_and_no_node() {
        let route = |node, service, flags| {
            let hints = AddrInfo { flags, ..AddrInfo::default() };
            let query = Query { node, service, hints: Some(&hints) };
            query.for_administrator().map(|service| service.is_some())
        };
        assert_eq!(route(None, Some(c"18"), RAI_SA), Ok(true));
        assert_eq!(route(Some(c"host"), Some(c"18"), 0), Ok(false));
        assert_eq!(route(Some(c"host"), Some(c"18"), RAI_SA), Err(Errno::EOPNOTSUPP));
        assert_eq!(route(None, Some(c"18"), RAI_SA | RAI_DNS), Err(Errno::EOPNOTSUPP));
        assert_eq!(route(None, None, RAI_SA), Err(Errno::EINVAL));
    }
}
