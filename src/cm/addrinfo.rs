//! Looking up addresses by DNS or from the subnet administrator, for an id or on their own.

use std::ffi::CStr;

use zerocopy::FromZeros;

use super::device::{self, Device};
use super::id::{Id, Locked, Tentative};
use super::synchronous::Step;
use crate::memory::Cookie;
use crate::resolve::{self, AddrInfo, LookupError};
use abi::address::{AF_IB, sockaddr_ib};
use abi::cma::*;
use abi::ucma::ucma_user_service_rec;
use abi::verbs::{IBV_LINK_LAYER_INFINIBAND, IBV_QPT_RC};
use abi::{Errno, Result};
use os::{cancel, heap};
use proto::address::{Address, ib_service};
use proto::ucma;

#[derive(Default)]
pub(super) enum Lookup {
    #[default]
    Idle,
    Running,
    Done(Vec<AddrInfo>),
}

#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub node: Option<&'a CStr>,
    pub service: Option<&'a CStr>,
    pub hints: Option<&'a AddrInfo>,
}

impl<'a> Question<'a> {
    /// The service to ask the subnet administrator for, or `None` if the question is for DNS.
    fn for_administrator(&self) -> Result<Option<&'a CStr>> {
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
}

/// `rdma_getaddrinfo`.
pub fn get(question: Question<'_>) -> std::result::Result<Vec<AddrInfo>, LookupError> {
    let service = question.for_administrator()?;
    device::require_any()?;
    match service {
        Some(service) => Ok(ask_every_subnet(service)?),
        None => resolve::look_up(question.node, question.service, question.hints),
    }
}

/// The records from the first active InfiniBand port whose subnet knows `service`.
fn ask_every_subnet(service: &CStr) -> Result<Vec<AddrInfo>> {
    cancel::owning(device::all()?, |devices| {
        let ports =
            devices.iter().flat_map(|it| (1..=it.limits.phys_port_cnt).map(move |port| (it, port)));
        for (device, port) in ports {
            if device.link_layer(port) == Some(IBV_LINK_LAYER_INFINIBAND)
                && !device.port_is_down(port)
            {
                match ask_subnet(device, port, service) {
                    Err(error)
                        if error.is_shortage()
                            || [Errno::ENOSYS, Errno::EINTR].contains(&error) =>
                    {
                        return Err(error);
                    }
                    Err(_) => {}
                    found => return found,
                }
            }
        }
        Err(Errno::ENOENT)
    })
}

fn ask_subnet(device: &Device, port: u8, service: &CStr) -> Result<Vec<AddrInfo>> {
    let gid = device.context().query_gid(port, 0)?;
    let id = Tentative::new(Id::create(None, Cookie::default(), RDMA_PS_IB, IBV_QPT_RC)?);
    let mut found = cancel::owning(id, |id| {
        id.bind(&Address::from_ib(sockaddr_ib { sib_addr: gid, ..FromZeros::new_zeroed() }))?;
        let hints = AddrInfo { flags: RAI_SA, ..AddrInfo::default() };
        id.resolve_addrinfo(Question { node: None, service: Some(service), hints: Some(&hints) })?;
        id.take_addrinfo(|found| Ok(std::mem::take(found)))
    })?;
    for entry in &mut found {
        let pkey = entry.destination.and_then(|it| it.as_ib()).map_or(0, |it| it.sib_pkey);
        entry.source = Some(Address::from_ib(ib_service(gid, pkey, RDMA_PS_IB.cast_signed(), 0)));
    }
    Ok(found)
}

impl Id {
    /// Starts a lookup that ends with ADDRINFO_RESOLVED or ADDRINFO_ERROR.
    pub fn resolve_addrinfo(&self, question: Question<'_>) -> Result<()> {
        self.perform(Step::Lookup, || {
            match &mut self.lock().lookup {
                idle @ Lookup::Idle => *idle = Lookup::Running,
                _ => return Err(Errno::EBUSY),
            }
            self.start_lookup(question).inspect_err(|_| self.lock().lookup = Lookup::Idle)
        })
    }

    fn start_lookup(&self, question: Question<'_>) -> Result<()> {
        let mut locked;
        if let Some(service) = question.for_administrator()? {
            locked = self.lock();
            locked.kernel()?.resolve_service(ucma::ib_service(service.to_bytes())?)?;
        } else {
            let found = get(question).map_err(|error| error.errno())?;
            locked = self.lock();
            // The answer is already here, but the event must come through the channel.
            let resolved = RDMA_CM_EVENT_ADDRINFO_RESOLVED.into();
            locked.kernel()?.write_event(RDMA_CM_EVENT_INTERNAL, 0, resolved)?;
            locked.lookup = Lookup::Done(found);
        }
        locked.expect(Step::Lookup);
        Ok(())
    }

    /// Hands the finished lookup to `take`, and forgets it unless that fails.
    pub fn take_addrinfo<R>(
        &self,
        take: impl FnOnce(&mut Vec<AddrInfo>) -> Result<R>,
    ) -> Result<R> {
        let mut locked = self.lock();
        let Lookup::Done(found) = &mut locked.lookup else { return Err(Errno::ENOENT) };
        take(found).inspect(|_| locked.lookup = Lookup::Idle)
    }
}

impl Locked<'_> {
    pub fn load_services(&mut self) -> Result<()> {
        self.lookup = Lookup::Idle;
        let kernel = self.kernel()?;
        let records = kernel.services()?;
        if records.is_empty() {
            return Err(Errno::ENOENT);
        }
        self.store_binding(&kernel.binding()?)?;
        self.lookup = Lookup::Done(heap::collect(records.iter().map(service_entry))?);
        Ok(())
    }
}

fn service_entry(record: &ucma_user_service_rec) -> AddrInfo {
    AddrInfo {
        flags: RAI_SA,
        family: AF_IB,
        port_space: RDMA_PS_IB.cast_signed(),
        destination: Some(Address::from_ib(sockaddr_ib {
            sib_pkey: record.pkey,
            sib_addr: record.gid,
            sib_sid: record.id,
            sib_sid_mask: u64::MAX,
            ..FromZeros::new_zeroed()
        })),
        ..AddrInfo::default()
    }
}
