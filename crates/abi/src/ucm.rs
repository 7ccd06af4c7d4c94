//! Version 5 of the ABI of `/dev/infiniband/ucm*`, a device that no current kernel has.
//!
//! `<rdma/ib_user_cm.h>` is generated from this file. Members such as `response`, `data` and
//! `info` hold addresses in the caller's memory.

use super::linux::{__be32, __be64, __u8, __u16, __u32, __u64};
use super::sa::ib_user_path_rec;

pub const IB_USER_CM_ABI_VERSION: u32 = 5;

pub const IB_USER_CM_CMD_CREATE_ID: u32 = 0;
pub const IB_USER_CM_CMD_DESTROY_ID: u32 = 1;
pub const IB_USER_CM_CMD_ATTR_ID: u32 = 2;
pub const IB_USER_CM_CMD_LISTEN: u32 = 3;
pub const IB_USER_CM_CMD_NOTIFY: u32 = 4;
pub const IB_USER_CM_CMD_SEND_REQ: u32 = 5;
pub const IB_USER_CM_CMD_SEND_REP: u32 = 6;
pub const IB_USER_CM_CMD_SEND_RTU: u32 = 7;
pub const IB_USER_CM_CMD_SEND_DREQ: u32 = 8;
pub const IB_USER_CM_CMD_SEND_DREP: u32 = 9;
pub const IB_USER_CM_CMD_SEND_REJ: u32 = 10;
pub const IB_USER_CM_CMD_SEND_MRA: u32 = 11;
pub const IB_USER_CM_CMD_SEND_LAP: u32 = 12;
pub const IB_USER_CM_CMD_SEND_APR: u32 = 13;
pub const IB_USER_CM_CMD_SEND_SIDR_REQ: u32 = 14;
pub const IB_USER_CM_CMD_SEND_SIDR_REP: u32 = 15;
pub const IB_USER_CM_CMD_EVENT: u32 = 16;
pub const IB_USER_CM_CMD_INIT_QP_ATTR: u32 = 17;

/// In `present`: the private data was filled in.
pub const IB_UCM_PRES_DATA: u32 = 0x01;
/// In `present`: the additional information was filled in.
pub const IB_UCM_PRES_INFO: u32 = 0x02;
/// In `present`: the primary path was filled in.
pub const IB_UCM_PRES_PRIMARY: u32 = 0x04;
/// In `present`: the alternate path was filled in.
pub const IB_UCM_PRES_ALTERNATE: u32 = 0x08;

/// Comes before every command: `in` bytes follow, and the reply may take `out` bytes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_cmd_hdr {
    pub cmd: __u32,
    pub r#in: __u16,
    pub out: __u16,
}

/// `uid` is the caller's own, and comes back in events.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_create_id {
    pub uid: __u64,
    pub response: __u64,
}

/// The kernel's handle, which later commands name.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_create_id_resp {
    pub id: __u32,
}

/// Ends a connection or a listener, and frees the handle.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_destroy_id {
    pub response: __u64,
    pub id: __u32,
    pub reserved: __u32,
}

/// How many acknowledgements to wait for.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_destroy_id_resp {
    pub events_reported: __u32,
}

/// Asks for the service and the communication ids.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_attr_id {
    pub response: __u64,
    pub id: __u32,
    pub reserved: __u32,
}

/// `local_id` and `remote_id` are the communication ids on the wire.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_attr_id_resp {
    pub service_id: __be64,
    pub service_mask: __be64,
    pub local_id: __be32,
    pub remote_id: __be32,
}

/// The reply is an `ib_uverbs_qp_attr` for reaching `qp_state`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_init_qp_attr {
    pub response: __u64,
    pub id: __u32,
    pub qp_state: __u32,
}

/// Takes the requests whose service id matches under the mask.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_listen {
    pub service_id: __be64,
    pub service_mask: __be64,
    pub id: __u32,
    pub reserved: __u32,
}

/// Passes on an asynchronous event of the QP.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_notify {
    pub id: __u32,
    pub event: __u32,
}

/// Sends ready-to-use (RTU), a disconnect request (DREQ) or its reply (DREP).
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_private_data {
    pub data: __u64,
    pub id: __u32,
    pub len: __u8,
    pub reserved: [__u8; 3],
}

/// Sends a connection request (REQ). The paths are addresses of `ib_user_path_rec`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_req {
    pub id: __u32,
    pub qpn: __u32,
    pub qp_type: __u32,
    pub psn: __u32,
    pub sid: __be64,
    pub data: __u64,
    pub primary_path: __u64,
    pub alternate_path: __u64,
    pub len: __u8,
    pub peer_to_peer: __u8,
    pub responder_resources: __u8,
    pub initiator_depth: __u8,
    pub remote_cm_response_timeout: __u8,
    pub flow_control: __u8,
    pub local_cm_response_timeout: __u8,
    pub retry_count: __u8,
    pub rnr_retry_count: __u8,
    pub max_cm_retries: __u8,
    pub srq: __u8,
    pub reserved: [__u8; 5],
}

/// Accepts a request (REP).
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_rep {
    pub uid: __u64,
    pub data: __u64,
    pub id: __u32,
    pub qpn: __u32,
    pub psn: __u32,
    pub len: __u8,
    pub responder_resources: __u8,
    pub initiator_depth: __u8,
    pub target_ack_delay: __u8,
    pub failover_accepted: __u8,
    pub flow_control: __u8,
    pub rnr_retry_count: __u8,
    pub srq: __u8,
    pub reserved: [__u8; 4],
}

/// Rejects (REJ), or answers the offer of an alternate path (APR).
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_info {
    pub id: __u32,
    pub status: __u32,
    pub info: __u64,
    pub data: __u64,
    pub info_len: __u8,
    pub data_len: __u8,
    pub reserved: [__u8; 6],
}

/// Asks the peer to wait longer for an answer (MRA).
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_mra {
    pub data: __u64,
    pub id: __u32,
    pub len: __u8,
    pub timeout: __u8,
    pub reserved: [__u8; 2],
}

/// Offers an alternate path (LAP).
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_lap {
    pub path: __u64,
    pub data: __u64,
    pub id: __u32,
    pub len: __u8,
    pub reserved: [__u8; 3],
}

/// Looks up the QP of a datagram service (SIDR_REQ).
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_sidr_req {
    pub id: __u32,
    pub timeout: __u32,
    pub sid: __be64,
    pub data: __u64,
    pub path: __u64,
    pub reserved_pkey: __u16,
    pub len: __u8,
    pub max_cm_retries: __u8,
    pub reserved: [__u8; 4],
}

/// Answers such a look-up (SIDR_REP).
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_sidr_rep {
    pub id: __u32,
    pub qpn: __u32,
    pub qkey: __u32,
    pub status: __u32,
    pub info: __u64,
    pub data: __u64,
    pub info_len: __u8,
    pub data_len: __u8,
    pub reserved: [__u8; 6],
}

/// Waits for an event, with room for its private data and its additional information.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_event_get {
    pub response: __u64,
    pub data: __u64,
    pub info: __u64,
    pub data_len: __u8,
    pub info_len: __u8,
    pub reserved: [__u8; 6],
}

/// A connection request arrived.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_req_event_resp {
    pub primary_path: ib_user_path_rec,
    pub alternate_path: ib_user_path_rec,
    pub remote_ca_guid: __be64,
    pub remote_qkey: __u32,
    pub remote_qpn: __u32,
    pub qp_type: __u32,
    pub starting_psn: __u32,
    pub responder_resources: __u8,
    pub initiator_depth: __u8,
    pub local_cm_response_timeout: __u8,
    pub flow_control: __u8,
    pub remote_cm_response_timeout: __u8,
    pub retry_count: __u8,
    pub rnr_retry_count: __u8,
    pub srq: __u8,
    pub port: __u8,
    pub reserved: [__u8; 7],
}

/// The peer accepted.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_rep_event_resp {
    pub remote_ca_guid: __be64,
    pub remote_qkey: __u32,
    pub remote_qpn: __u32,
    pub starting_psn: __u32,
    pub responder_resources: __u8,
    pub initiator_depth: __u8,
    pub target_ack_delay: __u8,
    pub failover_accepted: __u8,
    pub flow_control: __u8,
    pub rnr_retry_count: __u8,
    pub srq: __u8,
    pub reserved: [__u8; 5],
}

/// The peer rejected. Its details go to the `info` buffer.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_rej_event_resp {
    pub reason: __u32,
}

/// The peer needs more time.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_mra_event_resp {
    pub timeout: __u8,
    pub reserved: [__u8; 3],
}

/// The peer offers an alternate path.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_lap_event_resp {
    pub path: ib_user_path_rec,
}

/// The peer answered an alternate path. Its details go to the `info` buffer.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_apr_event_resp {
    pub status: __u32,
}

/// A datagram look-up arrived.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_sidr_req_event_resp {
    pub pkey: __u16,
    pub port: __u8,
    pub reserved: __u8,
}

/// A datagram look-up was answered. Its details go to the `info` buffer.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_sidr_rep_event_resp {
    pub status: __u32,
    pub qkey: __u32,
    pub qpn: __u32,
}

/// The kernel's header leaves this union unnamed.
#[repr(C)]
#[derive(Clone, Copy)]
pub union ib_ucm_event_param {
    pub req_resp: ib_ucm_req_event_resp,
    pub rep_resp: ib_ucm_rep_event_resp,
    pub rej_resp: ib_ucm_rej_event_resp,
    pub mra_resp: ib_ucm_mra_event_resp,
    pub lap_resp: ib_ucm_lap_event_resp,
    pub apr_resp: ib_ucm_apr_event_resp,
    pub sidr_req_resp: ib_ucm_sidr_req_event_resp,
    pub sidr_rep_resp: ib_ucm_sidr_rep_event_resp,
    pub send_status: __u32,
}

/// An event. `event` selects the arm of `u`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ib_ucm_event_resp {
    pub uid: __u64,
    pub id: __u32,
    pub event: __u32,
    pub present: __u32,
    pub reserved: __u32,
    pub u: ib_ucm_event_param,
}
