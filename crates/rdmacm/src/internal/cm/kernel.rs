//! The kernel's side of an id: one method for each command.

use std::ffi::c_int;
use std::os::fd::RawFd;

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use abi::cma::{rdma_cm_event_type, rdma_port_space};
use abi::sa::ibv_path_data;
use abi::ucma::*;
use abi::verbs::{ib_uverbs_qp_attr, ibv_qp_state, ibv_qp_type};
use abi::{Errno, Result};
use os::ucma::{Call, submit_all};
use os::{cancel, heap};
use proto::address::Address;
use proto::ucma::{Command, Query};

use crate::internal::diagnose::{self, Failure};

/// The kernel keeps a primary and an alternate path.
pub const MAX_PATHS: usize = 2;
/// As many as fit the 16 bits in which a reply's size is given.
const MAX_SERVICES: usize = u16::MAX as usize / size_of::<ucma_user_service_rec>() - 1;
/// Left in a reply by kernels that do not report the device's index.
const NO_INDEX: u32 = u32::MAX;
const NO_HANDLE: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct KernelId {
    channel: RawFd,
    handle: u32,
}

/// The addresses of an id, and the port that they bind it to.
pub struct Binding(ucma_abi_query_addr_resp);

impl Binding {
    fn blank() -> Self {
        Self(ucma_abi_query_addr_resp { ibdev_index: NO_INDEX, ..FromZeros::new_zeroed() })
    }

    /// The device's index and GUID. Ports count from one, while a GUID can be zero.
    pub fn device(&self) -> Option<(Option<u32>, u64)> {
        let index = Some(self.0.ibdev_index).filter(|&index| index != NO_INDEX);
        (self.0.port_num != 0).then_some((index, self.0.node_guid))
    }

    pub fn port(&self) -> u8 {
        self.0.port_num
    }

    pub fn pkey(&self) -> u16 {
        self.0.pkey
    }

    pub fn source(&self) -> Option<Address> {
        Address::from_storage(&self.0.src_addr).filter(|_| self.0.src_size > 0)
    }

    pub fn destination(&self) -> Option<Address> {
        Address::from_storage(&self.0.dst_addr).filter(|_| self.0.dst_size > 0)
    }

    /// The source's and the destination's, from a reply to `UCMA_QUERY_GID`.
    fn gids(&self) -> [[u8; 16]; 2] {
        [&self.0.src_addr, &self.0.dst_addr].map(|end| {
            Address::from_storage(end).and_then(|end| end.as_ib()).map_or([0; 16], |ib| ib.sib_addr)
        })
    }
}

#[repr(C)]
#[derive(FromBytes, IntoBytes)]
pub struct Paths {
    header: ucma_abi_query_path_resp,
    data: [ibv_path_data; MAX_PATHS],
}

impl Paths {
    pub fn as_slice(&self) -> &[ibv_path_data] {
        self.data.get(..self.header.num_paths as usize).unwrap_or(&self.data)
    }
}

/// Sleeps until `channel` has an event. A cancellation point.
pub fn get_event(channel: RawFd, event: &mut ucma_abi_event_resp) -> Result<()> {
    let mut query = ucma_abi_get_event::blank();
    let call = Call::with_reply(&mut query, event);
    cancel::point(|| call.submit(channel))
}

impl KernelId {
    pub fn new(channel: RawFd, handle: u32) -> Self {
        Self { channel, handle }
    }

    pub fn channel(self) -> RawFd {
        self.channel
    }

    /// The same id, reached through another descriptor.
    pub fn on(self, channel: RawFd) -> Self {
        Self { channel, ..self }
    }

    fn command(self, command: impl Command) -> Result<()> {
        Call::new(&command).submit(self.channel)
    }

    fn query<R: FromBytes + IntoBytes>(self, mut query: impl Query) -> Result<R> {
        let mut reply = R::new_zeroed();
        Call::with_reply(&mut query, &mut reply).submit(self.channel).map(|()| reply)
    }

    /// For commands added in Linux 6.18. An older kernel says EINVAL to them, even for no id.
    fn command_if_known<C: Command>(
        self,
        cause: &'static str,
        command: impl Fn(u32) -> C,
    ) -> diagnose::Result<()> {
        match self.command(command(self.handle)) {
            Err(Errno::EINVAL) if self.command(command(NO_HANDLE)) == Err(Errno::EINVAL) => {
                Err(Failure::explained(Errno::ENOSYS, cause, "upgrade the kernel"))
            }
            result => Ok(result?),
        }
    }

    /// For the commands that take any address, which came with the query command in Linux 3.11.
    fn address_command(self, command: impl Command) -> diagnose::Result<()> {
        let nobody = Self { handle: NO_HANDLE, ..self };
        match self.command(command) {
            Err(Errno::EINVAL) if nobody.binding().err() == Some(Errno::EINVAL) => {
                let cause = "this library needs Linux 3.11 or later";
                Err(Failure::explained(Errno::ENOSYS, cause, "upgrade the kernel"))
            }
            result => Ok(result?),
        }
    }

    /// Its events will carry `uid`.
    pub fn create(
        channel: RawFd,
        uid: u64,
        ps: rdma_port_space,
        qp_type: ibv_qp_type,
    ) -> Result<Self> {
        let ps = ps.try_into().map_err(|_| Errno::EINVAL)?;
        let query = ucma_abi_create_id { uid, ps, qp_type: qp_type as u8, ..Command::blank() };
        Ok(Self { channel, handle: Self { channel, handle: NO_HANDLE }.query(query)? })
    }

    /// Returns how many events it has reported. Destroying a request rejects it.
    pub fn destroy(self) -> Result<u32> {
        self.query(ucma_abi_destroy_id { id: self.handle, ..Command::blank() })
    }

    /// Returns how many events it has reported.
    pub fn migrate(self, channel: RawFd) -> Result<u32> {
        let fd = self.channel.cast_unsigned();
        Self { channel, ..self }.query(ucma_abi_migrate_id {
            id: self.handle,
            fd,
            ..Command::blank()
        })
    }

    pub fn bind(self, address: &Address) -> diagnose::Result<()> {
        let (addr, addr_size) = (address.storage(), address.length());
        self.address_command(ucma_abi_bind { id: self.handle, addr, addr_size, ..Command::blank() })
    }

    pub fn resolve_addr(
        self,
        source: Option<&Address>,
        destination: &Address,
        timeout_ms: u32,
    ) -> diagnose::Result<()> {
        self.address_command(ucma_abi_resolve_addr {
            id: self.handle,
            timeout_ms,
            src_addr: source.map_or_else(FromZeros::new_zeroed, Address::storage),
            src_size: source.map_or(0, Address::length),
            dst_addr: destination.storage(),
            dst_size: destination.length(),
            ..Command::blank()
        })
    }

    pub fn resolve_route(self, timeout_ms: u32) -> Result<()> {
        self.command(ucma_abi_resolve_route { id: self.handle, timeout_ms, ..Command::blank() })
    }

    pub fn resolve_service(self, ibs: ucma_abi_ib_service) -> diagnose::Result<()> {
        let command = |id| ucma_abi_resolve_ib_service { id, ibs, ..Command::blank() };
        let cause =
            "this kernel cannot look up InfiniBand services: that needs Linux 6.18 or later";
        self.command_if_known(cause, command)
    }

    pub fn write_event(
        self,
        event: rdma_cm_event_type,
        status: c_int,
        argument: u64,
    ) -> diagnose::Result<()> {
        let cause = "this kernel cannot queue events for a program: that needs Linux 6.18 or later";
        self.command_if_known(cause, |id| {
            let status = status.cast_unsigned();
            let mut command = ucma_abi_write_cm_event { id, event, status, ..Command::blank() };
            command.param[0] = argument;
            command
        })
    }

    pub fn listen(self, backlog: c_int) -> Result<()> {
        let backlog = backlog.cast_unsigned();
        self.command(ucma_abi_listen { id: self.handle, backlog, ..Command::blank() })
    }

    pub fn connect(self, conn_param: ucma_abi_conn_param, ece: ucma_abi_ece) -> Result<()> {
        self.command(ucma_abi_connect { id: self.handle, conn_param, ece, ..Command::blank() })
    }

    /// Only from here on does a request's id report events, which will carry `uid`.
    pub fn accept(
        self,
        uid: u64,
        conn_param: ucma_abi_conn_param,
        ece: ucma_abi_ece,
    ) -> Result<()> {
        self.command(ucma_abi_accept { id: self.handle, uid, conn_param, ece, ..Command::blank() })
    }

    /// The client's last step: an accept without parameters.
    pub fn establish(self) -> Result<()> {
        self.command(ucma_abi_accept { id: self.handle, ..Command::blank() })
    }

    pub fn reject(self, reason: u8, data: ([u8; RDMA_MAX_PRIVATE_DATA], u8)) -> Result<()> {
        let (id, (private_data, private_data_len)) = (self.handle, data);
        self.command(ucma_abi_reject {
            id,
            reason,
            private_data,
            private_data_len,
            ..Command::blank()
        })
    }

    pub fn notify(self, event: u32) -> Result<()> {
        self.command(ucma_abi_notify { id: self.handle, event, ..Command::blank() })
    }

    pub fn disconnect(self) -> Result<()> {
        self.command(ucma_abi_disconnect { id: self.handle, ..Command::blank() })
    }

    pub fn set_option(self, level: c_int, name: c_int, value: &[u8]) -> Result<()> {
        self.command(ucma_abi_set_option {
            id: self.handle,
            level: level.cast_unsigned(),
            optname: name.cast_unsigned(),
            optval: value.as_ptr().expose_provenance() as u64,
            optlen: value.len().try_into().map_err(|_| Errno::EINVAL)?,
            ..Command::blank()
        })
    }

    /// Returns the group's handle. Its events will carry `uid`.
    pub fn join(self, uid: u64, group: &Address, join_flags: u16) -> Result<u32> {
        let (id, addr, addr_size) = (self.handle, group.storage(), group.length());
        self.query(ucma_abi_join_mcast { id, uid, addr, addr_size, join_flags, ..Command::blank() })
    }

    /// Returns how many events the group has reported.
    pub fn leave(self, group: u32) -> Result<u32> {
        self.query(ucma_abi_destroy_id { cmd: UCMA_CMD_LEAVE_MCAST, id: group, ..Command::blank() })
    }

    fn info_query(self, option: u32) -> ucma_abi_query {
        ucma_abi_query { id: self.handle, option, ..Command::blank() }
    }

    pub fn binding(self) -> Result<Binding> {
        let mut binding = Binding::blank();
        Call::with_reply(&mut self.info_query(UCMA_QUERY_ADDR), &mut binding.0)
            .submit(self.channel)?;
        Ok(binding)
    }

    pub fn paths(self) -> Result<Paths> {
        self.query(self.info_query(UCMA_QUERY_PATH))
    }

    /// The binding, the GIDs and, if asked, the paths, all in one system call.
    pub fn describe(self, paths: Option<&mut Paths>) -> Result<(Binding, [[u8; 16]; 2])> {
        let (mut binding, mut gids) = (Binding::blank(), Binding::blank());
        let [first, second, third] = &mut [UCMA_QUERY_ADDR, UCMA_QUERY_GID, UCMA_QUERY_PATH]
            .map(|option| self.info_query(option));
        let first = Call::with_reply(first, &mut binding.0);
        let second = Call::with_reply(second, &mut gids.0);
        match paths {
            Some(paths) => {
                submit_all(self.channel, &[first, second, Call::with_reply(third, paths)])
            }
            None => submit_all(self.channel, &[first, second]),
        }?;
        Ok((binding, gids.gids()))
    }

    /// The first [`MAX_SERVICES`] records that the subnet administrator gave.
    pub fn services(self) -> Result<Vec<ucma_user_service_rec>> {
        const HEADER: usize = size_of::<ucma_abi_query_ib_service_resp>();
        const RECORD: usize = size_of::<ucma_user_service_rec>();
        let mut reply = heap::collect(std::iter::repeat_n(0_u8, HEADER + MAX_SERVICES * RECORD))?;
        let mut query = self.info_query(UCMA_QUERY_IB_SERVICE);
        Call::with_reply(&mut query, reply.as_mut_slice()).submit(self.channel)?;
        let (header, records) =
            ucma_abi_query_ib_service_resp::read_from_prefix(&reply).map_err(|_| Errno::EIO)?;
        let records = records.chunks(RECORD).flat_map(ucma_user_service_rec::read_from_bytes);
        heap::collect(records.take(header.num_service_recs as usize))
    }

    fn attr_query(self, qp_state: ibv_qp_state) -> ucma_abi_init_qp_attr {
        ucma_abi_init_qp_attr { id: self.handle, qp_state, ..Command::blank() }
    }

    /// The attributes with which a QP enters `state`.
    pub fn qp_attr(self, state: ibv_qp_state) -> Result<ib_uverbs_qp_attr> {
        self.query(self.attr_query(state))
    }

    /// As `qp_attr`, for three states in one system call.
    pub fn qp_attrs(self, states: [ibv_qp_state; 3]) -> Result<[ib_uverbs_qp_attr; 3]> {
        let mut replies = <[ib_uverbs_qp_attr; 3]>::new_zeroed();
        let ([a, b, c], [x, y, z]) =
            (&mut states.map(|state| self.attr_query(state)), &mut replies);
        submit_all(
            self.channel,
            &[(a, x), (b, y), (c, z)].map(|(query, to)| Call::with_reply(query, to)),
        )?;
        Ok(replies)
    }
}
