//! One socket's options, and the descriptor that stores them.

use std::ffi::c_int;
use std::os::fd::RawFd;

use abi::rsocket::*;
use abi::sa::ibv_path_data;
use abi::{Errno, Result};
use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};
use os::{heap, net};
use zerocopy::FromBytes;

use super::kernel_socket::{KernelSocket, Settings};
use super::sizes::Sizes;
use super::values::{Options, integer};

const MAX_PATHS: usize = 6;

pub struct OptionStore {
    values: Options,
    route: Vec<ibv_path_data>,
    kernel: KernelSocket,
}

/// A listener's options, for a socket that it accepts.
pub struct Inherited(Options, Settings);

impl OptionStore {
    pub fn for_stream(family: c_int, sizes: Sizes) -> Self {
        Self::new(KernelSocket::unopened(family), sizes)
    }

    pub fn for_datagrams(family: c_int, sizes: Sizes) -> Result<Self> {
        Ok(Self::new(KernelSocket::udp(family)?, sizes))
    }

    fn new(kernel: KernelSocket, sizes: Sizes) -> Self {
        Self { values: Options { sizes, ..Options::default() }, route: Vec::new(), kernel }
    }

    #[inline]
    pub fn values(&self) -> &Options {
        &self.values
    }

    pub fn copy_of_route(&self) -> Result<Vec<ibv_path_data>> {
        heap::collect(self.route.iter().copied())
    }

    /// A datagram socket's UDP socket, until it is closed.
    pub fn udp(&self) -> Result<&net::Socket> {
        self.kernel.opened()
    }

    /// See [`KernelSocket::expose`].
    pub fn expose_descriptor(
        &mut self,
        publish: impl FnOnce(RawFd) -> Result<()>,
    ) -> Result<RawFd> {
        self.kernel.expose(publish)
    }

    pub fn close_descriptor(&mut self) {
        self.kernel.close();
    }

    /// Gives up a descriptor whose number is already another's.
    pub fn forget_descriptor(&mut self) {
        self.kernel.forget();
    }

    pub fn for_accepted(&self) -> Result<Inherited> {
        Ok(Inherited(self.values, self.kernel.settings()?))
    }

    /// The sizes stay, because the connection was made with them.
    pub fn inherit(&mut self, Inherited(values, settings): Inherited) {
        self.values = Options { sizes: self.values.sizes, ..values };
        self.kernel.inherit(settings);
    }

    /// Sets an option of any level but `SOL_RDMA`.
    pub fn set(&mut self, level: c_int, name: c_int, value: &[u8]) -> Result<()> {
        let socket = self.kernel.set_option(level, name, value)?;
        self.values.follow(socket, level, name, value)
    }

    /// These shape a connection, so they are refused unless it `is_early`.
    pub fn set_rdma(&mut self, name: c_int, value: &[u8], is_early: bool) -> Result<()> {
        let sizes = &mut self.values.sizes;
        match name {
            RDMA_SQSIZE..=RDMA_ROUTE if !is_early => return Err(Errno::EINVAL),
            RDMA_SQSIZE => sizes.set_send_queue(integer(value)?),
            RDMA_RQSIZE => sizes.set_receive_queue(integer(value)?),
            RDMA_INLINE => sizes.set_inline(integer(value)?),
            RDMA_IOMAPSIZE => sizes.set_iomap_slots(integer(value)?),
            RDMA_ROUTE => self.route = parse_route(value)?,
            _ => return Err(Errno::ENOPROTOOPT),
        }
        Ok(())
    }

    /// Returns how much of `value` it filled.
    pub fn get(&mut self, level: c_int, name: c_int, value: &mut [u8]) -> Result<usize> {
        let sizes = self.values.sizes;
        let number = match (level, name) {
            (SOL_SOCKET, libc::SO_SNDBUF) => sizes.send_bytes,
            (SOL_SOCKET, libc::SO_RCVBUF) => sizes.receive_bytes,
            (SOL_RDMA, RDMA_SQSIZE) => sizes.send_queue.unwrap_or(Sizes::USUAL_QUEUE),
            (SOL_RDMA, RDMA_RQSIZE) => sizes.receive_queue.unwrap_or(Sizes::USUAL_QUEUE),
            (SOL_RDMA, RDMA_INLINE) => sizes.inline,
            (SOL_RDMA, RDMA_IOMAPSIZE) => sizes.iomap_slots.into(),
            (SOL_RDMA, _) => return Err(Errno::ENOPROTOOPT),
            _ => return self.kernel.option(level, name, value),
        };
        Ok(put_integer(number, value))
    }
}

/// Writes as much of `number` as fits, as the kernel does, and returns that length.
pub fn put_integer(number: u32, value: &mut [u8]) -> usize {
    for (to, from) in value.iter_mut().zip(number.to_ne_bytes()) {
        *to = from;
    }
    value.len().min(size_of::<u32>())
}

fn parse_route(value: &[u8]) -> Result<Vec<ibv_path_data>> {
    let size = size_of::<ibv_path_data>();
    if !value.len().is_multiple_of(size) || value.len() > MAX_PATHS * size {
        return Err(Errno::EINVAL);
    }
    heap::collect(value.chunks(size).flat_map(ibv_path_data::read_from_bytes))
}

/// Whether the option would keep some peers or packets out. RDMA traffic passes no such check.
pub fn restricts_peers(level: c_int, name: c_int, value: &[u8]) -> bool {
    const TCP_AO_ADD_KEY: c_int = 38;
    const TCP_AO_INFO: c_int = 40;
    match (level, name) {
        (SOL_SOCKET, libc::SO_ATTACH_FILTER | libc::SO_ATTACH_BPF)
        | (IPPROTO_TCP, libc::TCP_MD5SIG | libc::TCP_MD5SIG_EXT | TCP_AO_ADD_KEY | TCP_AO_INFO) => {
            true
        }
        (SOL_SOCKET, libc::SO_BINDTODEVICE) => value.first().is_some_and(|&byte| byte != 0),
        (SOL_SOCKET, libc::SO_BINDTOIFINDEX)
        | (IPPROTO_IP, libc::IP_MINTTL | libc::IP_IPSEC_POLICY | libc::IP_XFRM_POLICY)
        | (
            IPPROTO_IPV6,
            libc::IPV6_MINHOPCOUNT | libc::IPV6_IPSEC_POLICY | libc::IPV6_XFRM_POLICY,
        ) => value.iter().any(|&byte| byte != 0),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::values::KeepAlive;
    use super::*;

    fn store() -> OptionStore {
        OptionStore::for_stream(libc::AF_INET, Sizes::default())
    }

    fn set(store: &mut OptionStore, level: c_int, name: c_int, number: u32) {
        store.set(level, name, &number.to_ne_bytes()).unwrap();
    }

    fn get(store: &mut OptionStore, level: c_int, name: c_int) -> u32 {
        let mut value = [0; 4];
        assert_eq!(store.get(level, name, &mut value), Ok(4));
        u32::from_ne_bytes(value)
    }

    #[test]
    fn a_buffer_size_is_doubled_up_to_a_ceiling() {
        let mut store = store();
        set(&mut store, SOL_SOCKET, libc::SO_SNDBUF, 50_000);
        set(&mut store, SOL_SOCKET, libc::SO_RCVBUF, 1 << 30);
        assert_eq!(get(&mut store, SOL_SOCKET, libc::SO_SNDBUF), 100_000);
        assert_eq!(get(&mut store, SOL_SOCKET, libc::SO_RCVBUF), 16 << 20);
    }

    #[test]
    fn keep_alive_is_made_of_four_options() {
        let mut store = store();
        set(&mut store, IPPROTO_TCP, libc::TCP_KEEPIDLE, 7);
        set(&mut store, IPPROTO_TCP, libc::TCP_KEEPINTVL, 2);
        set(&mut store, IPPROTO_TCP, libc::TCP_KEEPCNT, 3);
        assert_eq!(store.values().liveness.keep_alive, None);
        set(&mut store, SOL_SOCKET, libc::SO_KEEPALIVE, 1);
        let [interval, timeout] = [7, 6].map(Duration::from_secs);
        assert_eq!(store.values().liveness.keep_alive, Some(KeepAlive { interval, timeout }));
    }

    #[test]
    fn an_accepted_socket_inherits_all_but_the_sizes() {
        let (mut listener, mut accepted) = (store(), store());
        set(&mut listener, IPPROTO_TCP, libc::TCP_NODELAY, 1);
        set(&mut listener, SOL_SOCKET, libc::SO_RCVLOWAT, 9);
        set(&mut listener, SOL_SOCKET, libc::SO_SNDBUF, 8192);
        accepted.inherit(listener.for_accepted().unwrap());
        assert_eq!(get(&mut accepted, IPPROTO_TCP, libc::TCP_NODELAY), 1);
        assert_eq!(accepted.values().receive_low_water, 9);
        assert_eq!(accepted.values().sizes.send_bytes, Sizes::default().send_bytes);
    }

    #[test]
    fn rdma_options_are_checked() {
        let (mut store, number) = (store(), 100_u32.to_ne_bytes());
        assert_eq!(store.set_rdma(RDMA_RQSIZE, &number, false), Err(Errno::EINVAL));
        assert_eq!(store.set_rdma(RDMA_RQSIZE, &number[..2], true), Err(Errno::EINVAL));
        assert_eq!(store.set_rdma(RDMA_ROUTE, &number, true), Err(Errno::EINVAL));
        assert_eq!(store.set_rdma(99, &number, false), Err(Errno::ENOPROTOOPT));
        assert_eq!(store.set_rdma(RDMA_RQSIZE, &number, true), Ok(()));
        assert_eq!(get(&mut store, SOL_RDMA, RDMA_RQSIZE), 100);
    }

    #[test]
    fn a_closed_store_opens_no_kernel_socket() {
        let mut store = store();
        store.close_descriptor();
        assert_eq!(store.get(IPPROTO_TCP, libc::TCP_NODELAY, &mut [0; 4]), Err(Errno::EBADF));
    }
}
