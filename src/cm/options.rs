//! An id's options: the kernel's, the type of service, and what to do on a fail-over.

use std::ffi::c_int;

use zerocopy::FromBytes;

use super::id::{Id, Locked, Phase};
use super::{policy, service_level};
use abi::cma::*;
use abi::verbs::IBV_LINK_LAYER_ETHERNET;
use abi::{Errno, Result};
use os::log::warning;
use proto::address::Address;

impl Id {
    pub fn set_option(&self, level: c_int, name: c_int, value: &[u8]) -> Result<()> {
        let mut locked = self.lock();
        match (level, name, value) {
            (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &[tos]) => locked.set_tos(tos),
            (RDMA_OPTION_EXT, RDMA_OPTION_EXT_PRIORITY, &[tos]) if locked.phase < Phase::Routed => {
                locked.set_tos(tos)
            }
            (RDMA_OPTION_EXT, RDMA_OPTION_EXT_PRIORITY, _) => Err(Errno::EINVAL),
            (RDMA_OPTION_EXT, RDMA_OPTION_EXT_HIGH_AVAILABILITY, _) => {
                locked.disconnect_on_fail_over = match c_int::read_from_bytes(value) {
                    Ok(RDMA_ALIGN_WITH_NETDEVICE) => Some(false),
                    Ok(RDMA_DISCONNECT_ON_NETDEVICE_CHANGE) => Some(true),
                    _ => return Err(Errno::EINVAL),
                };
                Ok(())
            }
            _ => {
                locked.kernel()?.set_option(level, name, value)?;
                if (level, name) == (RDMA_OPTION_IB, RDMA_OPTION_IB_PATH) {
                    locked.route_started();
                }
                Ok(())
            }
        }
    }

    pub fn write_user_event(&self, status: c_int, argument: u64) -> Result<()> {
        self.lock().kernel()?.write_event(RDMA_CM_EVENT_USER, status, argument)
    }
}

impl Locked<'_> {
    fn set_tos(&mut self, tos: u8) -> Result<()> {
        self.kernel()?.set_option(RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &[tos])?;
        self.tos = Some(tos);
        Ok(())
    }

    /// Applies `RDMACM_TOS` for the port of `service`, unless the program has chosen.
    pub fn apply_configured_tos(&mut self, service: Option<Address>) -> Result<()> {
        let configured = policy::tos_for(service.map_or(0, |service| service.port()))?;
        configured.filter(|_| self.tos.is_none()).map_or(Ok(()), |tos| self.set_tos(tos))
    }

    /// Gives a request's id what was set on its listener.
    ///
    /// On RoCE the kernel answers with the client's traffic class and never the listener's, so
    /// we put that in where the client chose none.
    pub fn inherit_options(&mut self, listener: &Locked<'_>) {
        self.disconnect_on_fail_over = listener.disconnect_on_fail_over;
        if let Some(tos @ 1..) = listener.tos
            && self.link_layer() == Some(IBV_LINK_LAYER_ETHERNET)
            && self.id.primary_path().is_some_and(|path| path.traffic_class == 0)
        {
            let mut paths = self.id.paths.get();
            paths[0].traffic_class = tos;
            self.id.paths.set(paths);
            self.reply_class = Some(tos);
        }
    }

    /// The service level that goes with the listener's class. Some adapters take the VLAN priority
    /// from it. Finding it takes a moment, so that is left until a QP needs it.
    pub fn reply_level(&self, class: u8) -> Option<u8> {
        let level = service_level::for_tos(self.id.public.sgid().get(), class);
        let level = level.inspect_err(|error| {
            warning!(
                "{}: replies keep the client's service level, for want of ours: {error}",
                self.id
            );
        });
        let mut paths = self.id.paths.get();
        paths[0].sl = level.ok()?;
        self.id.paths.set(paths);
        level.ok()
    }
}
