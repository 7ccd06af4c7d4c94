//! An id's lookup of addresses, by DNS or from the subnet administrator.

use abi::Errno;
use abi::address::{AF_IB, sockaddr_ib};
use abi::cma::{RAI_SA, RDMA_PS_IB};
use abi::ucma::ucma_user_service_rec;
use os::heap;
use proto::address::Address;
use zerocopy::FromZeros;

use super::kernel::KernelId;
use super::route::Route;
use crate::internal::diagnose::Result;
use crate::internal::resolve::AddrInfo;

#[derive(Default)]
pub enum Lookup {
    #[default]
    Idle,
    Running,
    Done(Vec<AddrInfo>),
}

impl Lookup {
    /// Takes the subnet administrator's answer, which also binds the id.
    pub fn load_services(&mut self, kernel: KernelId, route: &mut Route) -> Result<()> {
        *self = Self::Idle;
        let records = kernel.services()?;
        if records.is_empty() {
            return Err(Errno::ENOENT.into());
        }
        route.store_binding(&kernel.binding()?)?;
        *self = Self::Done(heap::collect(records.iter().map(service_entry))?);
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
