//! What is known of an id's ends: its addresses, its port and the paths between them.

use std::fmt;
use std::net::Ipv6Addr;

use abi::Errno;
use abi::sa::{ibv_path_data, ibv_sa_path_rec};
use abi::verbs::{IBV_LINK_LAYER_ETHERNET, IBV_LINK_LAYER_INFINIBAND, IBV_TRANSPORT_IB};
use os::heap::Shared;
use os::log::{debug, warning};
use proto::address::Address;
use proto::path;

use super::device::{self, Device};
use super::kernel::{Binding, KernelId};
use super::names::{Names, QpPath};
use super::policy::Retries;
use super::service_level;
use crate::internal::diagnose::{Endpoint, Problem, Result};

bitflags::bitflags! {
    /// The parts of a route that have been written, for an owner that keeps a copy.
    #[derive(Clone, Copy, Default)]
    pub struct Changes: u8 {
        const SOURCE = 1;
        const DESTINATION = 1 << 1;
        /// With its port and P_Key.
        const DEVICE = 1 << 2;
        const GIDS = 1 << 3;
        const PATHS = 1 << 4;
    }
}

/// It is kept small, since a process can hold many thousands of ids.
pub struct Route {
    /// The id's.
    uid: u64,
    serial: u64,
    source: Option<Endpoint>,
    destination: Option<Endpoint>,
    device: Option<Shared<Device>>,
    port: u8,
    pkey: u16,
    gids: [[u8; 16]; 2],
    paths: Vec<ibv_sa_path_rec>,
    /// The listener's type of service, for a request that came without one.
    reply_class: Option<u8>,
    qp_path: QpPath,
    retries: Retries,
    changes: Changes,
}

impl Route {
    pub(super) fn new(uid: u64) -> Self {
        Self {
            uid,
            serial: 0,
            source: None,
            destination: None,
            device: None,
            port: 0,
            pkey: 0,
            gids: [[0; 16]; 2],
            paths: Vec::new(),
            reply_class: None,
            qp_path: QpPath::default(),
            retries: Retries::default(),
            changes: Changes::empty(),
        }
    }

    pub(super) fn uid(&self) -> u64 {
        self.uid
    }

    pub(super) fn set_serial(&mut self, serial: u64) {
        self.serial = serial;
    }

    pub fn qp_path(&self) -> QpPath {
        self.qp_path
    }

    pub(super) fn qp_path_mut(&mut self) -> &mut QpPath {
        &mut self.qp_path
    }

    pub(super) fn retries(&self) -> Retries {
        self.retries
    }

    pub(super) fn set_retries(&mut self, retries: Retries) {
        self.retries = retries;
    }

    pub fn source(&self) -> Option<Address> {
        self.source.as_ref().map(Endpoint::address)
    }

    pub fn destination(&self) -> Option<Address> {
        self.destination.as_ref().map(Endpoint::address)
    }

    pub fn device(&self) -> Option<&Shared<Device>> {
        self.device.as_ref()
    }

    /// Zero without a device.
    pub fn port(&self) -> u8 {
        self.port
    }

    /// In network order.
    pub fn pkey(&self) -> u16 {
        self.pkey
    }

    /// The source's and the destination's.
    pub fn gids(&self) -> [[u8; 16]; 2] {
        self.gids
    }

    /// The primary path, and the alternate one if there is one.
    pub fn paths(&self) -> &[ibv_sa_path_rec] {
        &self.paths
    }

    pub fn names(&self) -> Names {
        let port = self.device.as_ref().map(|device| (device.name(), self.port));
        Names { serial: self.serial, source: self.source(), destination: self.destination(), port }
    }

    /// InfiniBand or RoCE, and not iWARP.
    pub(super) fn has_ib_transport(&self) -> bool {
        self.device.as_ref().is_some_and(|device| device.transport() == IBV_TRANSPORT_IB)
    }

    pub(super) fn is_on_infiniband(&self) -> bool {
        self.link_layer() == Some(IBV_LINK_LAYER_INFINIBAND)
    }

    pub(super) fn is_on_roce(&self) -> bool {
        self.link_layer() == Some(IBV_LINK_LAYER_ETHERNET) && self.has_ib_transport()
    }

    fn link_layer(&self) -> Option<u8> {
        self.device.as_ref()?.link_layer(self.port)
    }

    pub(super) fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    pub(super) fn set_destination(&mut self, destination: &Address) {
        self.destination = Some(destination.into());
        self.changes |= Changes::DESTINATION;
    }

    pub(super) fn store_binding(&mut self, binding: &Binding) -> Result<()> {
        if let Some(source) = &binding.source() {
            self.source = Some(source.into());
            self.changes |= Changes::SOURCE;
        }
        if let Some(destination) = &binding.destination() {
            self.set_destination(destination);
        }
        self.adopt_device(binding)
    }

    fn adopt_device(&mut self, binding: &Binding) -> Result<()> {
        if let Some((index, guid)) = binding.device().filter(|_| self.device.is_none()) {
            let device = device::find(index, guid)?;
            // An id with a device always has its default domain.
            device.pd()?;
            self.device = Some(device);
            self.port = binding.port();
            self.pkey = binding.pkey();
            self.changes |= Changes::DEVICE;
        }
        Ok(())
    }

    pub(super) fn store_gids(&mut self, gids: [[u8; 16]; 2]) {
        self.gids = gids;
        self.changes |= Changes::GIDS;
    }

    pub(super) fn store_paths(&mut self, packed: &[ibv_path_data]) -> abi::Result<()> {
        if packed.is_empty() {
            return Ok(());
        }
        self.paths.clear();
        self.paths.try_reserve_exact(packed.len())?;
        self.paths.extend(packed.iter().map(path::unpack));
        self.changes |= Changes::PATHS;
        for path in self.paths() {
            let lid = fmt::from_fn(|out| match self.is_on_infiniband() {
                true => write!(out, ", LID {}", u16::from_be(path.dlid)),
                false => Ok(()),
            });
            debug!(
                "{}: path {} to {}{lid}, SL {}, traffic class {}, MTU {}",
                self.names(),
                Ipv6Addr::from(path.sgid.raw),
                Ipv6Addr::from(path.dgid.raw),
                path.sl,
                path.traffic_class,
                path::mtu_bytes(path.mtu.into()),
            );
        }
        Ok(())
    }

    pub(super) fn load_address(&mut self, kernel: KernelId) -> Result<()> {
        let (binding, gids) = kernel.describe(None)?;
        self.store_binding(&binding)?;
        self.device.as_ref().ok_or(Errno::ENODEV)?;
        if self.has_ib_transport() {
            self.store_gids(gids);
        }
        Ok(())
    }

    pub(super) fn load_paths(&mut self, kernel: KernelId) -> abi::Result<()> {
        self.device.as_ref().ok_or(Errno::EINVAL)?;
        if self.has_ib_transport() {
            self.store_paths(kernel.paths()?.as_slice())?;
        }
        Ok(())
    }

    /// After a failed resolution, takes on the down port that the program must wait for.
    /// Returns whether there is one.
    pub(super) fn adopt_down_port(&mut self, kernel: KernelId) -> bool {
        let Ok(binding) = kernel.binding() else { return false };
        let device = binding.device().and_then(|(index, guid)| device::find(index, guid).ok());
        device.is_some_and(|it| it.port_is_down(binding.port()))
            && self.adopt_device(&binding).is_ok()
    }

    /// On RoCE the kernel answers with the client's traffic class and never the listener's, so
    /// we put that in where the client chose none.
    pub(super) fn inherit_class(&mut self, listener_tos: u8) {
        if listener_tos != 0
            && self.link_layer() == Some(IBV_LINK_LAYER_ETHERNET)
            && let Some(path) = self.paths.first_mut().filter(|path| path.traffic_class == 0)
        {
            path.traffic_class = listener_tos;
            self.reply_class = Some(listener_tos);
            self.changes |= Changes::PATHS;
        }
    }

    /// The inherited class, and the service level that goes with it. Some adapters take the VLAN
    /// priority from that. Finding it takes a moment, so it is left until a QP needs it.
    pub(super) fn reply_class_and_level(&mut self) -> Option<(u8, Option<u8>)> {
        let class = self.reply_class?;
        let level = service_level::for_tos(self.gids[0], class);
        match level {
            Ok(level) => {
                self.paths.first_mut()?.sl = level;
                self.changes |= Changes::PATHS;
            }
            Err(error) => warning!(
                "{}: replies keep the client's service level, for want of ours: {error}",
                self.names()
            ),
        }
        Some((class, level.ok()))
    }

    /// The facts about a route that could not be resolved.
    pub(super) fn problem(&self) -> Problem {
        // The kernel takes a wildcard peer for loopback, and then only the source shows it.
        let mut ends =
            self.destination.iter().chain(&self.source).filter_map(|end| end.address().ip());
        Problem::ResolveRoute { loopback: ends.find(|ip| ip.to_canonical().is_loopback()) }
    }
}
