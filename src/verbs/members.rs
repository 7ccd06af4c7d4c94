//! The members that we reach in structs that the program or libibverbs can also write.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::memory::{Exposed, Slot, members};
use abi::address::sockaddr_storage;
use abi::cma::*;
use abi::sa::ibv_sa_path_rec;
use abi::verbs::*;

members!(rdma_cm_id {
    verbs: Slot<ibv_context> = verbs,
    channel: Slot<rdma_event_channel> = channel,
    context: Exposed<*mut c_void> = context,
    qp: Slot<ibv_qp> = qp,
    source: Exposed<sockaddr_storage> = route.addr.src_storage,
    destination: Exposed<sockaddr_storage> = route.addr.dst_storage,
    sgid: Exposed<[u8; 16]> = route.addr.addr.sgid.raw,
    dgid: Exposed<[u8; 16]> = route.addr.addr.dgid.raw,
    pkey: Exposed<u16> = route.addr.addr.pkey,
    path_rec: Exposed<*mut ibv_sa_path_rec> = route.path_rec,
    num_paths: Exposed<c_int> = route.num_paths,
    ps: Exposed<rdma_port_space> = ps,
    port_num: Exposed<u8> = port_num,
    event: Exposed<*mut rdma_cm_event> = event,
    send_cq_channel: Slot<ibv_comp_channel> = send_cq_channel,
    send_cq: Slot<ibv_cq> = send_cq,
    recv_cq_channel: Slot<ibv_comp_channel> = recv_cq_channel,
    recv_cq: Slot<ibv_cq> = recv_cq,
    srq: Slot<ibv_srq> = srq,
    pd: Slot<ibv_pd> = pd,
    qp_type: Exposed<ibv_qp_type> = qp_type,
});

members!(rdma_cm_event {
    id: Exposed<*mut rdma_cm_id> = id,
    listen_id: Exposed<*mut rdma_cm_id> = listen_id,
    event: Exposed<rdma_cm_event_type> = event,
    status: Exposed<c_int> = status,
    conn: Exposed<rdma_conn_param> = param.conn,
    ud: Exposed<rdma_ud_param> = param.ud,
    arg: Exposed<u64> = param.arg,
});

members!(rdma_conn_param {
    private_data: Exposed<*const c_void> = private_data,
    private_data_len: Exposed<u8> = private_data_len,
    responder_resources: Exposed<u8> = responder_resources,
    initiator_depth: Exposed<u8> = initiator_depth,
    flow_control: Exposed<u8> = flow_control,
    retry_count: Exposed<u8> = retry_count,
    rnr_retry_count: Exposed<u8> = rnr_retry_count,
    srq: Exposed<u8> = srq,
    qp_num: Exposed<u32> = qp_num,
});

members!(rdma_ud_param {
    private_data: Exposed<*const c_void> = private_data,
    ah_attr: Exposed<ibv_ah_attr> = ah_attr,
    qp_num: Exposed<u32> = qp_num,
    qkey: Exposed<u32> = qkey,
});

members!(ibv_device {
    transport: Exposed<c_int> = transport_type,
    name: Exposed<[c_char; 64]> = name,
    node_name: Exposed<[c_char; 64]> = dev_name,
});

members!(ibv_context {
    device: Slot<ibv_device> = device,
    abi_compat: Exposed<*mut c_void> = abi_compat,
});

members!(ibv_pd { context: Slot<ibv_context> = context, });

members!(ibv_comp_channel { fd: Exposed<c_int> = fd, });

members!(ibv_mr {
    lkey: Exposed<u32> = lkey,
    rkey: Exposed<u32> = rkey,
});

members!(ibv_qp {
    pd: Slot<ibv_pd> = pd,
    srq: Slot<ibv_srq> = srq,
    number: Exposed<u32> = qp_num,
    state: Exposed<ibv_qp_state> = state,
});

members!(ibv_qp_attr { state: Exposed<ibv_qp_state> = qp_state, });

// A program built on older headers passes shorter structs, which have all of these members.
members!(ibv_qp_init_attr_ex {
    send_cq: Slot<ibv_cq> = send_cq,
    recv_cq: Slot<ibv_cq> = recv_cq,
    srq: Slot<ibv_srq> = srq,
    cap: Exposed<ibv_qp_cap> = cap,
    comp_mask: Exposed<u32> = comp_mask,
    pd: Slot<ibv_pd> = pd,
    xrcd: Slot<ibv_xrcd> = xrcd,
});

members!(ibv_qp_init_attr { qp_type: Exposed<ibv_qp_type> = qp_type, });

members!(ibv_srq_init_attr_ex {
    max_wr: Exposed<u32> = attr.max_wr,
    comp_mask: Exposed<u32> = comp_mask,
    srq_type: Exposed<c_uint> = srq_type,
    pd: Slot<ibv_pd> = pd,
    xrcd: Slot<ibv_xrcd> = xrcd,
    cq: Slot<ibv_cq> = cq,
});

impl Exposed<ibv_qp_init_attr_ex> {
    /// The plain attributes. Their tail padding covers `comp_mask`, so write them first.
    pub fn plain(&self) -> &Exposed<ibv_qp_init_attr> {
        // SAFETY: the extended attributes begin with the same members.
        unsafe { &*self.as_ptr().cast() }
    }
}

impl Exposed<ibv_srq_init_attr_ex> {
    /// The plain attributes. Their tail padding covers `comp_mask`, so write them first.
    pub fn plain(&self) -> &Exposed<ibv_srq_init_attr> {
        // SAFETY: the extended attributes begin with the same members.
        unsafe { &*self.as_ptr().cast() }
    }
}
