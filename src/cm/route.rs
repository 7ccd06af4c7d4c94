//! Addresses and routes: binding, resolving, listening, and what the id shows of them.

use std::ffi::c_int;
use std::net::Ipv6Addr;
use std::time::{Duration, Instant};

use zerocopy::{FromZeros, IntoBytes};

use super::id::{Id, Locked, Phase};
use super::kernel::{Binding, MAX_PATHS};
use super::synchronous::Step;
use super::{device, explain};
use crate::resolve::daemon;
use abi::cma::{RDMA_OPTION_IB, RDMA_OPTION_IB_PATH};
use abi::sa::{ibv_path_data, ibv_sa_path_rec};
use abi::verbs::{IBV_LINK_LAYER_INFINIBAND, IBV_TRANSPORT_IB};
use abi::{Errno, Result};
use os::heap;
use os::log::{debug, info, warning};
use proto::acm::Query;
use proto::address::Address;
use proto::path;

impl Id {
    pub fn bind(&self, address: &Address) -> Result<()> {
        let mut locked = self.lock();
        let kernel = locked.kernel()?;
        kernel.bind(address).inspect_err(|&error| explain::unbound(self, address, error))?;
        let (binding, gids) = kernel.describe(None)?;
        locked.store_gids(gids);
        locked.store_binding(&binding)
    }

    pub fn listen(&self, backlog: c_int) -> Result<()> {
        let mut locked = self.lock();
        let kernel = locked.kernel()?;
        locked.apply_configured_tos(self.source())?;
        kernel.listen(backlog).inspect_err(|&error| explain::not_listening(self, error))?;
        locked.phase = Phase::Listening;
        // Listening binds an unbound id.
        locked.store_binding(&kernel.binding()?)?;
        info!("{self}: listening");
        explain::listening(self);
        Ok(())
    }

    pub fn resolve_addr(
        &self,
        source: Option<&Address>,
        destination: &Address,
        timeout_ms: u32,
    ) -> Result<()> {
        self.perform(Step::Address(*destination), || {
            let mut locked = self.lock();
            let started = locked.kernel()?.resolve_addr(source, destination, timeout_ms);
            started.inspect_err(|&error| explain::unresolved(self, source, destination, error))?;
            self.public.destination().set(destination.storage());
            locked.expect(Step::Address(*destination));
            Ok(())
        })
    }

    /// Takes ibacm's route if it has one, else the kernel's.
    pub fn resolve_route(&self, timeout_ms: u32) -> Result<()> {
        self.perform(Step::Route, || self.find_route(timeout_ms))
    }

    /// Takes the route among `offered` if there is a usable one, else the kernel's.
    pub fn resolve_route_from(&self, offered: &[ibv_path_data], timeout_ms: u32) -> Result<()> {
        self.perform(Step::Route, || {
            let mut locked = self.lock();
            locked.apply_configured_tos(self.destination())?;
            if locked.chosen_tos().is_none() {
                return locked.start_route(offered, timeout_ms);
            }
            // The offer's service level takes no account of the type of service.
            drop(locked);
            self.find_route(timeout_ms)
        })
    }

    fn find_route(&self, timeout_ms: u32) -> Result<()> {
        let query = {
            let mut locked = self.lock();
            locked.bound_device().inspect_err(|_| explain::too_early(self, "resolve a route"))?;
            locked.apply_configured_tos(self.destination())?;
            locked.route_query()
        };
        // The id is not locked while the daemon is asked, so its events flow.
        let started = Instant::now();
        let timeout = Duration::from_millis(timeout_ms.into());
        let answer = query.and_then(|query| daemon::ask(&query, timeout));
        let spent = u32::try_from(started.elapsed().as_millis()).unwrap_or(u32::MAX);
        let left = timeout_ms.saturating_sub(spent).max(timeout_ms.div_ceil(2));
        self.lock().start_route(answer.as_ref().map_or(&[], |answer| answer.paths()), left)
    }

    pub fn packed_paths(&self) -> Result<Vec<ibv_path_data>> {
        heap::collect(self.lock().kernel()?.paths()?.as_slice().iter().copied())
    }

    pub fn primary_path(&self) -> Option<ibv_sa_path_rec> {
        (self.public.num_paths().get() > 0).then(|| self.paths.get()[0])
    }
}

impl Locked<'_> {
    fn takes_outside_paths(&self) -> bool {
        self.bound_device().is_ok_and(|device| device.transport() == IBV_TRANSPORT_IB)
    }

    fn chosen_tos(&self) -> Option<u8> {
        self.tos.filter(|&tos| tos != 0)
    }

    /// What to ask ibacm, if anything.
    ///
    /// A type of service is mapped to a service level by the kernel on RoCE, and by the subnet
    /// administrator on InfiniBand. ibacm's cache ignores it, also when the kernel asks.
    fn route_query(&self) -> Option<Query> {
        let (public, destination) = (&self.id.public, self.id.destination());
        self.takes_outside_paths().then_some(())?;
        let Some(tos) = self.chosen_tos() else {
            return Some(daemon::query(self.id.source(), destination, None));
        };
        let destination = destination.filter(|_| self.is_on_infiniband())?;
        let by_port = u64::from(public.ps().get()) << 16 | u64::from(destination.port());
        let service = destination.as_ib().map_or(by_port.to_be(), |ib| ib.sib_sid);
        let gids = [public.sgid().get(), public.dgid().get()];
        let path = Some(path::wanted(gids, public.pkey().get(), service, tos));
        Some(Query { path, uncached: true, ..Query::default() })
    }

    fn is_on_infiniband(&self) -> bool {
        self.link_layer() == Some(IBV_LINK_LAYER_INFINIBAND)
    }

    fn start_route(&mut self, offered: &[ibv_path_data], timeout_ms: u32) -> Result<()> {
        let (kernel, public) = (self.kernel()?, &self.id.public);
        let usable = path::usable(offered, public.sgid().get(), public.dgid().get());
        let installed = usable.filter(|_| self.takes_outside_paths()).is_some_and(|data| {
            kernel.set_option(RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, data.as_bytes()).is_ok()
        });
        if !installed {
            if !offered.is_empty() {
                info!("{}: the offered route does not fit, so the kernel resolves", self.id);
            }
            let is_ipv4 = self.id.source().is_some_and(|source| source.family() == libc::AF_INET);
            if self.chosen_tos().is_some() && self.is_on_infiniband() && !is_ipv4 {
                warning!(
                    "{}: the type of service has no effect: on InfiniBand the kernel passes it on only for IPv4; use IPv4, or run ibacm",
                    self.id
                );
            }
            let started = kernel.resolve_route(timeout_ms);
            started.inspect_err(|&error| explain::unrouted(self.id, error))?;
        }
        self.route_started();
        Ok(())
    }

    pub fn route_started(&mut self) {
        self.phase = Phase::Routed;
        self.expect(Step::Route);
    }

    pub fn load_address(&mut self) -> Result<()> {
        let (binding, gids) = self.kernel()?.describe(None)?;
        self.store_binding(&binding)?;
        if self.device.as_ref().ok_or(Errno::ENODEV)?.transport() == IBV_TRANSPORT_IB {
            self.store_gids(gids);
        }
        Ok(())
    }

    pub fn load_route(&mut self) -> Result<()> {
        if self.bound_device()?.transport() == IBV_TRANSPORT_IB {
            self.store_paths(self.kernel()?.paths()?.as_slice());
        }
        Ok(())
    }

    /// After a failed resolution, gives the id the down port that the program must wait for.
    pub fn adopt_down_port(&mut self) {
        if let Ok(binding) = self.kernel().and_then(|kernel| kernel.binding())
            && let Some((index, guid)) = binding.device()
            && device::find(index, guid).is_ok_and(|device| device.port_is_down(binding.0.port_num))
        {
            let _ = self.adopt_device(&binding);
        }
    }

    pub fn store_binding(&mut self, binding: &Binding) -> Result<()> {
        let (public, reply) = (&self.id.public, &binding.0);
        if reply.src_size > 0 {
            public.source().set(reply.src_addr);
        }
        if reply.dst_size > 0 {
            public.destination().set(reply.dst_addr);
        }
        self.adopt_device(binding)
    }

    fn adopt_device(&mut self, binding: &Binding) -> Result<()> {
        let Some((index, guid)) = binding.device().filter(|_| self.device.is_none()) else {
            return Ok(());
        };
        let (public, device) = (&self.id.public, device::find(index, guid)?);
        public.pd().set(Some(device.pd()?));
        public.verbs().set(Some(device.context()));
        public.port_num().set(binding.0.port_num);
        public.pkey().set(binding.0.pkey);
        self.device = Some(device);
        Ok(())
    }

    pub fn store_gids(&self, [source, destination]: [[u8; 16]; 2]) {
        self.id.public.sgid().set(source);
        self.id.public.dgid().set(destination);
    }

    pub fn store_paths(&self, packed: &[ibv_path_data]) {
        if packed.is_empty() {
            return;
        }
        let mut paths = <[ibv_sa_path_rec; MAX_PATHS]>::new_zeroed();
        for (path, packed) in paths.iter_mut().zip(packed) {
            *path = path::unpack(packed);
            debug!(
                "{}: path {} to {}, LID {}, SL {}, traffic class {}, MTU code {}",
                self.id,
                Ipv6Addr::from(path.sgid.raw),
                Ipv6Addr::from(path.dgid.raw),
                u16::from_be(path.dlid),
                path.sl,
                path.traffic_class,
                path.mtu,
            );
        }
        self.id.paths.set(paths);
        self.id.public.path_rec().set(self.id.paths.as_ptr().cast());
        self.id.public.num_paths().set(packed.len() as c_int);
    }
}
