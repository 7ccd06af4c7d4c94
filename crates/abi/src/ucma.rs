//! The commands and replies of `/dev/infiniband/rdma_cm`: `<rdma/rdma_cma_abi.h>`.
//!
//! Every command starts with its code and the sizes of its body (`in`) and reply (`out`).

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::address::{sockaddr_in6, sockaddr_storage};
use super::sa::{ib_user_path_rec, ibv_path_data};
use super::verbs::ib_uverbs_ah_attr;

pub const RDMA_USER_CM_MIN_ABI_VERSION: u32 = 3;
pub const RDMA_USER_CM_MAX_ABI_VERSION: u32 = 4;

pub const RDMA_MAX_PRIVATE_DATA: usize = 256;

pub const UCMA_CMD_CREATE_ID: u32 = 0;
pub const UCMA_CMD_DESTROY_ID: u32 = 1;
pub const UCMA_CMD_BIND_IP: u32 = 2;
pub const UCMA_CMD_RESOLVE_IP: u32 = 3;
pub const UCMA_CMD_RESOLVE_ROUTE: u32 = 4;
pub const UCMA_CMD_QUERY_ROUTE: u32 = 5;
pub const UCMA_CMD_CONNECT: u32 = 6;
pub const UCMA_CMD_LISTEN: u32 = 7;
pub const UCMA_CMD_ACCEPT: u32 = 8;
pub const UCMA_CMD_REJECT: u32 = 9;
pub const UCMA_CMD_DISCONNECT: u32 = 10;
pub const UCMA_CMD_INIT_QP_ATTR: u32 = 11;
pub const UCMA_CMD_GET_EVENT: u32 = 12;
pub const UCMA_CMD_GET_OPTION: u32 = 13;
pub const UCMA_CMD_SET_OPTION: u32 = 14;
pub const UCMA_CMD_NOTIFY: u32 = 15;
pub const UCMA_CMD_JOIN_IP_MCAST: u32 = 16;
pub const UCMA_CMD_LEAVE_MCAST: u32 = 17;
pub const UCMA_CMD_MIGRATE_ID: u32 = 18;
pub const UCMA_CMD_QUERY: u32 = 19;
pub const UCMA_CMD_BIND: u32 = 20;
pub const UCMA_CMD_RESOLVE_ADDR: u32 = 21;
pub const UCMA_CMD_JOIN_MCAST: u32 = 22;
pub const UCMA_CMD_RESOLVE_IB_SERVICE: u32 = 23;
pub const UCMA_CMD_WRITE_CM_EVENT: u32 = 24;

pub const UCMA_QUERY_ADDR: u32 = 0;
pub const UCMA_QUERY_PATH: u32 = 1;
pub const UCMA_QUERY_GID: u32 = 2;
pub const UCMA_QUERY_IB_SERVICE: u32 = 3;

pub const UCMA_IB_SERVICE_FLAG_ID: u32 = 1 << 0;
pub const UCMA_IB_SERVICE_FLAG_NAME: u32 = 1 << 1;
pub const UCMA_IB_SERVICE_NAME_SIZE: usize = 64;

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_cmd_hdr {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_create_id {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub uid: u64,
    pub response: u64,
    pub ps: u16,
    pub qp_type: u8,
    pub reserved: [u8; 5],
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_create_id_resp {
    pub id: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_destroy_id {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub response: u64,
    pub id: u32,
    pub reserved: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_destroy_id_resp {
    pub events_reported: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_bind_ip {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub response: u64,
    pub addr: sockaddr_in6,
    pub id: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_bind {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub id: u32,
    pub addr_size: u16,
    pub reserved: u16,
    pub addr: sockaddr_storage,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_resolve_ip {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub src_addr: sockaddr_in6,
    pub dst_addr: sockaddr_in6,
    pub id: u32,
    pub timeout_ms: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_resolve_addr {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub id: u32,
    pub timeout_ms: u32,
    pub src_size: u16,
    pub dst_size: u16,
    pub reserved: u32,
    pub src_addr: sockaddr_storage,
    pub dst_addr: sockaddr_storage,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_resolve_route {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub id: u32,
    pub timeout_ms: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_query {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub response: u64,
    pub id: u32,
    pub option: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_query_route_resp {
    pub node_guid: u64,
    pub ib_route: [ib_user_path_rec; 2],
    pub src_addr: sockaddr_in6,
    pub dst_addr: sockaddr_in6,
    pub num_paths: u32,
    pub port_num: u8,
    pub reserved: [u8; 3],
    pub ibdev_index: u32,
    pub reserved1: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_query_addr_resp {
    pub node_guid: u64,
    pub port_num: u8,
    pub reserved: u8,
    pub pkey: u16,
    pub src_size: u16,
    pub dst_size: u16,
    pub src_addr: sockaddr_storage,
    pub dst_addr: sockaddr_storage,
    pub ibdev_index: u32,
    pub reserved1: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_query_path_resp {
    pub num_paths: u32,
    pub reserved: u32,
    pub path_data: [ibv_path_data; 0],
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct ucma_abi_conn_param {
    pub qp_num: u32,
    pub reserved: u32,
    pub private_data: [u8; RDMA_MAX_PRIVATE_DATA],
    pub private_data_len: u8,
    pub srq: u8,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub flow_control: u8,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
    pub valid: u8,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct ucma_abi_ud_param {
    pub qp_num: u32,
    pub qkey: u32,
    pub ah_attr: ib_uverbs_ah_attr,
    pub private_data: [u8; RDMA_MAX_PRIVATE_DATA],
    pub private_data_len: u8,
    pub reserved: [u8; 7],
    pub reserved2: [u8; 4],
}

#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_ece {
    pub vendor_id: u32,
    pub attr_mod: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_connect {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub conn_param: ucma_abi_conn_param,
    pub id: u32,
    pub reserved: u32,
    pub ece: ucma_abi_ece,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_listen {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub id: u32,
    pub backlog: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_accept {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub uid: u64,
    pub conn_param: ucma_abi_conn_param,
    pub id: u32,
    pub reserved: u32,
    pub ece: ucma_abi_ece,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_reject {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub id: u32,
    pub private_data_len: u8,
    pub reason: u8,
    pub reserved: [u8; 2],
    pub private_data: [u8; RDMA_MAX_PRIVATE_DATA],
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_disconnect {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub id: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_init_qp_attr {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub response: u64,
    pub id: u32,
    pub qp_state: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_notify {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub id: u32,
    pub event: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_join_ip_mcast {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub response: u64,
    pub uid: u64,
    pub addr: sockaddr_in6,
    pub id: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_join_mcast {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub response: u64,
    pub uid: u64,
    pub id: u32,
    pub addr_size: u16,
    pub join_flags: u16,
    pub addr: sockaddr_storage,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_get_event {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub response: u64,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_event_resp {
    pub uid: u64,
    pub id: u32,
    pub event: u32,
    pub status: u32,
    /// In C a union of `conn`, `ud` and `arg32`.
    pub param: [u32; 77],
    pub ece: ucma_abi_ece,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_set_option {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub optval: u64,
    pub id: u32,
    pub level: u32,
    pub optname: u32,
    pub optlen: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_migrate_id {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub response: u64,
    pub id: u32,
    pub fd: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_migrate_resp {
    pub events_reported: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_ib_service {
    pub service_id: u64,
    pub service_name: [u8; UCMA_IB_SERVICE_NAME_SIZE],
    pub flags: u32,
    pub reserved: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_resolve_ib_service {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub id: u32,
    /// Named by the kernel; padding in the C header.
    pub reserved: u32,
    pub ibs: ucma_abi_ib_service,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_user_service_rec {
    pub id: u64,
    pub gid: [u8; 16],
    pub pkey: u16,
    pub reserved: [u8; 2],
    pub lease: u32,
    pub key: [u8; 16],
    pub name: [u8; 64],
    pub data_8: [u8; 16],
    pub data_16: [u16; 8],
    pub data_32: [u32; 4],
    pub data_64: [u64; 2],
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_query_ib_service_resp {
    pub num_service_recs: u32,
    /// Named by the kernel; padding in the C header.
    pub reserved: u32,
    pub recs: [ucma_user_service_rec; 0],
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_write_cm_event {
    pub cmd: u32,
    pub r#in: u16,
    pub out: u16,
    pub id: u32,
    pub reserved: u32,
    pub event: u32,
    pub status: u32,
    /// In C a union of `conn`, `ud` and `arg`.
    pub param: [u64; 39],
}
