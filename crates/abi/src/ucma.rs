//! The commands and replies of `/dev/infiniband/rdma_cm`.
//!
//! `<rdma/rdma_cma_abi.h>` is generated from this file.
//! Every command starts with its code and the sizes of its body (`in`) and reply (`out`).

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::address::{sockaddr_in6, sockaddr_storage};
use super::linux::{__be16, __be32, __be64, __u8, __u16, __u32, __u64};
use super::sa::{ib_user_path_rec, ibv_path_data};
use super::verbs::ib_uverbs_ah_attr;

/// Four bytes that the kernel names, and that rdma-core's header leaves to the compiler.
pub type Padding = u32;
/// The length of a flexible array member.
const FLEXIBLE: usize = 0;

/// The range of /sys/class/misc/rdma_cm/abi_version that these types describe.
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
/// Like UCMA_QUERY_ADDR, with AF_IB addresses.
pub const UCMA_QUERY_GID: u32 = 2;
pub const UCMA_QUERY_IB_SERVICE: u32 = 3;

/// Which of an InfiniBand service's two names are given.
pub const UCMA_IB_SERVICE_FLAG_ID: u32 = 1 << 0;
pub const UCMA_IB_SERVICE_FLAG_NAME: u32 = 1 << 1;
pub const UCMA_IB_SERVICE_NAME_SIZE: usize = 64;

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_cmd_hdr {
    pub cmd: __u32,
    /// The number of bytes that follow these eight.
    pub r#in: __u16,
    /// The room for the reply.
    pub out: __u16,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_create_id {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub uid: __u64,
    pub response: __u64,
    pub ps: __u16,
    pub qp_type: __u8,
    pub reserved: [__u8; 5],
}

/// Also the reply to joining a multicast group.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_create_id_resp {
    pub id: __u32,
}

/// Also leaves a multicast group.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_destroy_id {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub response: __u64,
    pub id: __u32,
    pub reserved: __u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_destroy_id_resp {
    /// How many acknowledgements to wait for.
    pub events_reported: __u32,
}

/// Like the other `_ip` forms, it has no room for AF_IB.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_bind_ip {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub response: __u64,
    pub addr: sockaddr_in6,
    pub id: __u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_bind {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub id: __u32,
    pub addr_size: __u16,
    pub reserved: __u16,
    pub addr: sockaddr_storage,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_resolve_ip {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub src_addr: sockaddr_in6,
    pub dst_addr: sockaddr_in6,
    pub id: __u32,
    pub timeout_ms: __u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_resolve_addr {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub id: __u32,
    pub timeout_ms: __u32,
    pub src_size: __u16,
    pub dst_size: __u16,
    pub reserved: __u32,
    pub src_addr: sockaddr_storage,
    pub dst_addr: sockaddr_storage,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_resolve_route {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub id: __u32,
    pub timeout_ms: __u32,
}

/// For UCMA_CMD_QUERY, and for UCMA_CMD_QUERY_ROUTE, which ignores the option.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_query {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub response: __u64,
    pub id: __u32,
    pub option: __u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_query_route_resp {
    pub node_guid: __be64,
    pub ib_route: [ib_user_path_rec; 2],
    pub src_addr: sockaddr_in6,
    pub dst_addr: sockaddr_in6,
    pub num_paths: __u32,
    pub port_num: __u8,
    pub reserved: [__u8; 3],
    pub ibdev_index: __u32,
    pub reserved1: __u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_query_addr_resp {
    pub node_guid: __be64,
    pub port_num: __u8,
    pub reserved: __u8,
    pub pkey: __be16,
    pub src_size: __u16,
    pub dst_size: __u16,
    pub src_addr: sockaddr_storage,
    pub dst_addr: sockaddr_storage,
    pub ibdev_index: __u32,
    pub reserved1: __u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_query_path_resp {
    pub num_paths: __u32,
    pub reserved: __u32,
    /// As many as `out` has room for.
    pub path_data: [ibv_path_data; 0],
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct ucma_abi_conn_param {
    pub qp_num: __u32,
    /// The kernel reads a Q_Key here on an AF_IB id.
    pub reserved: __u32,
    pub private_data: [__u8; RDMA_MAX_PRIVATE_DATA],
    pub private_data_len: __u8,
    pub srq: __u8,
    pub responder_resources: __u8,
    pub initiator_depth: __u8,
    pub flow_control: __u8,
    pub retry_count: __u8,
    pub rnr_retry_count: __u8,
    /// 0 in an accept confirms the peer's response instead.
    pub valid: __u8,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct ucma_abi_ud_param {
    pub qp_num: __u32,
    pub qkey: __u32,
    pub ah_attr: ib_uverbs_ah_attr,
    pub private_data: [__u8; RDMA_MAX_PRIVATE_DATA],
    pub private_data_len: __u8,
    pub reserved: [__u8; 7],
    /// The kernel counts these as part of the event.
    pub reserved2: [__u8; 4],
}

#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_ece {
    pub vendor_id: __u32,
    pub attr_mod: __u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_connect {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub conn_param: ucma_abi_conn_param,
    pub id: __u32,
    pub reserved: __u32,
    pub ece: ucma_abi_ece,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_listen {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub id: __u32,
    pub backlog: __u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_accept {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub uid: __u64,
    pub conn_param: ucma_abi_conn_param,
    pub id: __u32,
    pub reserved: __u32,
    pub ece: ucma_abi_ece,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_reject {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub id: __u32,
    pub private_data_len: __u8,
    /// An InfiniBand reject code, or 0 for the consumer's own.
    pub reason: __u8,
    pub reserved: [__u8; 2],
    pub private_data: [__u8; RDMA_MAX_PRIVATE_DATA],
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_disconnect {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub id: __u32,
}

/// The reply is a `struct ib_uverbs_qp_attr`.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_init_qp_attr {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub response: __u64,
    pub id: __u32,
    pub qp_state: __u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_notify {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub id: __u32,
    /// An `enum ibv_event_type`.
    pub event: __u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_join_ip_mcast {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub response: __u64,
    pub uid: __u64,
    pub addr: sockaddr_in6,
    pub id: __u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_join_mcast {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub response: __u64,
    pub uid: __u64,
    pub id: __u32,
    pub addr_size: __u16,
    pub join_flags: __u16,
    pub addr: sockaddr_storage,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_get_event {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub response: __u64,
}

#[repr(C)]
pub union ucma_abi_event_param {
    pub conn: ucma_abi_conn_param,
    pub ud: ucma_abi_ud_param,
    /// A 64-bit value, which cannot be aligned here.
    pub arg32: [__u32; 2],
}

/// The union as words, which safe code can read and write.
pub type EventParamWords = [u32; 77];

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_event_resp {
    pub uid: __u64,
    pub id: __u32,
    pub event: __u32,
    pub status: __u32,
    pub param: EventParamWords,
    pub ece: ucma_abi_ece,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_set_option {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    /// The value's address.
    pub optval: __u64,
    pub id: __u32,
    pub level: __u32,
    pub optname: __u32,
    pub optlen: __u32,
}

/// Written to the new channel.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_migrate_id {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub response: __u64,
    pub id: __u32,
    /// The old channel.
    pub fd: __u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_migrate_resp {
    pub events_reported: __u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_ib_service {
    pub service_id: __u64,
    pub service_name: [__u8; UCMA_IB_SERVICE_NAME_SIZE],
    pub flags: __u32,
    pub reserved: __u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_resolve_ib_service {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub id: __u32,
    pub reserved: Padding,
    pub ibs: ucma_abi_ib_service,
}

/// A service record of the subnet administrator.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_user_service_rec {
    pub id: __be64,
    pub gid: [__u8; 16],
    pub pkey: __be16,
    pub reserved: [__u8; 2],
    pub lease: __be32,
    pub key: [__u8; 16],
    pub name: [__u8; 64],
    pub data_8: [__u8; 16],
    pub data_16: [__be16; 8],
    pub data_32: [__be32; 4],
    pub data_64: [__be64; 2],
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_query_ib_service_resp {
    pub num_service_recs: __u32,
    pub reserved: Padding,
    pub recs: [ucma_user_service_rec; FLEXIBLE],
}

#[repr(C)]
pub union ucma_abi_write_param {
    pub conn: ucma_abi_conn_param,
    pub ud: ucma_abi_ud_param,
    pub arg: __u64,
}

/// The union as words, which safe code can read and write.
pub type WriteParamWords = [u64; 39];

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct ucma_abi_write_cm_event {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
    pub id: __u32,
    pub reserved: __u32,
    pub event: __u32,
    pub status: __u32,
    pub param: WriteParamWords,
}
