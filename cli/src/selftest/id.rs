//! An id of the C library, with a channel that only its requests share.

use std::ffi::CStr;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::ptr::{null, null_mut};

use abi::address::sockaddr_storage;
use abi::cma::*;
use anyhow::{Result, anyhow, ensure};
use os::poll;
use proto::address::Address;
use zerocopy::{FromZeros, IntoBytes};

use super::api::*;
use super::outcome::begin_step;
use super::queues::{Queues, Target};

const RESOLVE_TIMEOUT_MS: i32 = 4000;

/// A check that fails leaves it to its exit.
pub struct Id(*mut rdma_cm_id);

pub struct Event {
    pub private_data: Vec<u8>,
    /// For a request, its new id.
    pub id: Id,
    /// In the datagram port space.
    pub target: Target,
}

// SAFETY of the blocks below: an id is alive until `destroy` takes it, and an event until it is acknowledged.
impl Id {
    fn new(space: rdma_port_space) -> Result<Self> {
        let mut id = null_mut();
        unsafe { rdma_create_id(rdma_create_event_channel()?, &mut id, null_mut(), space) }?;
        Ok(Self(id))
    }

    /// On a port that the kernel chooses. Soft-iWARP needs it to be free in TCP as well.
    pub fn bound(address: IpAddr, space: rdma_port_space) -> Result<Self> {
        loop {
            let id = Self::new(space)?;
            unsafe { rdma_bind_addr(id.0, &name_of(SocketAddr::new(address, 0))) }?;
            let port = Address::from_bytes(id.address().as_bytes()).map_or(0, |it| it.port());
            match TcpListener::bind((address, port)) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => id.destroy()?,
                _ => return Ok(id),
            }
        }
    }

    pub fn listening(address: IpAddr, space: rdma_port_space) -> Result<Self> {
        let id = Self::bound(address, space)?;
        unsafe { rdma_listen(id.0, 1) }.map(|_| id)
    }

    pub fn address(&self) -> sockaddr_storage {
        unsafe { (*self.0).route.addr.src_storage }
    }

    /// An id with a route from the address to this one.
    pub fn client(&self, address: IpAddr) -> Result<Self> {
        let client = Self::bound(address, unsafe { (*self.0).ps })?;
        unsafe { rdma_resolve_addr(client.0, null(), &self.address(), RESOLVE_TIMEOUT_MS) }?;
        client.expect(RDMA_CM_EVENT_ADDR_RESOLVED)?;
        unsafe { rdma_resolve_route(client.0, RESOLVE_TIMEOUT_MS) }?;
        client.expect(RDMA_CM_EVENT_ROUTE_RESOLVED).map(|_| client)
    }

    pub fn make_queues(&self) -> Result<Queues> {
        unsafe { Queues::new(self.0) }
    }

    pub fn connect(&self, private_data: &[u8]) -> Result<()> {
        unsafe { rdma_connect(self.0, &mut parameters(private_data)) }.map(drop)
    }

    pub fn accept(&self, private_data: &[u8]) -> Result<()> {
        unsafe { rdma_accept(self.0, &mut parameters(private_data)) }.map(drop)
    }

    pub fn reject(&self, private_data: &[u8]) -> Result<()> {
        unsafe { rdma_reject(self.0, private_data.as_ptr(), private_data.len() as u8) }.map(drop)
    }

    pub fn disconnect(&self) -> Result<()> {
        unsafe { rdma_disconnect(self.0) }.map(drop)
    }

    pub fn join(&self, group: IpAddr) -> Result<Target> {
        unsafe { rdma_join_multicast(self.0, &name_of(SocketAddr::new(group, 0)), null_mut()) }?;
        Ok(self.expect(RDMA_CM_EVENT_MULTICAST_JOIN)?.target)
    }

    pub fn leave(&self, group: IpAddr) -> Result<()> {
        unsafe { rdma_leave_multicast(self.0, &name_of(SocketAddr::new(group, 0))) }.map(drop)
    }

    pub fn destroy(self) -> Result<()> {
        unsafe { rdma_destroy_qp(self.0).and_then(|()| rdma_destroy_id(self.0)) }.map(drop)
    }

    /// Takes the channel's next event, which must be of this kind.
    pub fn expect(&self, kind: rdma_cm_event_type) -> Result<Event> {
        let name =
            |kind| unsafe { rdma_event_str(kind).map(|it| CStr::from_ptr(it).to_string_lossy()) };
        let (wanted, mut raw) = (name(kind)?, null_mut());
        unsafe {
            let channel = (*self.0).channel;
            begin_step(format_args!("waiting for {wanted}"));
            poll::poll(&mut [poll::readable((*channel).fd)], None)
                .map_err(|it| anyhow!("poll: {it}"))?;
            rdma_get_cm_event(channel, &mut raw)?;
            let rdma_cm_event { id, event, status, ref param, .. } = *raw;
            ensure!(event == kind, "{} with status {status}, in place of {wanted}", name(event)?);
            let rdma_ud_param { private_data, private_data_len, ah_attr, qp_num, qkey } = param.ud;
            let private_data = (!private_data.is_null())
                .then(|| std::slice::from_raw_parts(private_data.cast(), private_data_len.into()));
            let event = Event {
                private_data: private_data.unwrap_or_default().into(),
                id: Self(id),
                target: Target { ah_attr, qp_num, qkey },
            };
            rdma_ack_cm_event(raw).map(|_| event)
        }
    }
}

fn parameters(private_data: &[u8]) -> rdma_conn_param {
    rdma_conn_param {
        private_data: private_data.as_ptr().cast(),
        private_data_len: private_data.len() as u8,
        responder_resources: 1,
        initiator_depth: 1,
        retry_count: 7,
        rnr_retry_count: 7,
        ..FromZeros::new_zeroed()
    }
}
