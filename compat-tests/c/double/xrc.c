/* XRC: a sending QP, and a receiving QP and SRQ in a domain that the library keeps. */
#include "preload/double.h"

#include <rdma/rdma_verbs.h>

static struct rdma_cm_id *endpoint(enum ibv_qp_type type, struct ibv_qp_init_attr *request)
{
	struct rdma_addrinfo address = { .ai_family = AF_INET,
					 .ai_qp_type = type,
					 .ai_port_space = RDMA_PS_IB };
	struct rdma_cm_id *id = NULL;

	if (type == IBV_QPT_XRC_RECV) {
		address.ai_flags = RAI_PASSIVE;
		address.ai_src_addr = address_of(LOCAL_IP, 7471);
		address.ai_src_len = sizeof(struct sockaddr_in);
	} else {
		address.ai_dst_addr = address_of(PEER_IP, 7471);
		address.ai_dst_len = sizeof(struct sockaddr_in);
	}
	CHECK_EQ(rdma_create_ep(&id, &address, NULL, request), 0);
	trace_id(id);
	return id;
}

CASE(sender)
{
	struct ibv_qp_init_attr request = { .cap = { .max_send_wr = 5, .max_send_sge = 1 } };
	struct rdma_cm_id *id = endpoint(IBV_QPT_XRC_SEND, &request);

	trace_qp_request(id, &request);
	TRACE(rdma_connect(id, NULL));
	trace_id(id);
	rdma_destroy_ep(id);
	trace_live_objects();
}

CASE(receiver)
{
	struct ibv_qp_init_attr request = { 0 };
	struct ibv_srq_init_attr queue = { .attr = { .max_wr = 10, .max_sge = 1 } };
	struct rdma_cm_id *listener = endpoint(IBV_QPT_XRC_RECV, &request), *id = NULL;

	TRACE(rdma_create_srq(listener, NULL, &queue));
	TRACE(queue.attr.max_wr);
	trace_id(listener);
	TRACE(rdma_listen(listener, 1));
	peer_connects();
	CHECK_EQ(rdma_get_request(listener, &id), 0);
	TRACE(rdma_accept(id, NULL));
	trace_id(id);
	rdma_destroy_ep(id);
	rdma_destroy_ep(listener);
	trace_live_objects();
}

CASE(srq_keeps_its_cq_when_the_qp_goes)
{
	struct ibv_srq_init_attr queue = { .attr = { .max_wr = 10, .max_sge = 1 } };
	struct ibv_qp_init_attr request = { .qp_type = IBV_QPT_XRC_RECV };
	struct rdma_cm_id *id = endpoint(IBV_QPT_XRC_RECV, NULL);

	TRACE(rdma_create_srq(id, NULL, &queue));
	request.recv_cq = ibv_create_cq(id->verbs, 1, NULL, NULL, 0);
	TRACE(rdma_create_qp(id, NULL, &request));
	request.recv_cq = NULL;
	TRACE(rdma_create_qp(id, NULL, &request));
	trace_qp_request(id, &request);
	rdma_destroy_qp(id);
	trace_id(id);
	rdma_destroy_srq(id);
	trace_id(id);
	trace_live_objects();
}

CASE(callers_domain_and_cq)
{
	struct rdma_cm_id *id = endpoint(IBV_QPT_XRC_RECV, NULL);
	struct ibv_xrcd *domain = ibv_open_xrcd(id->verbs, &(struct ibv_xrcd_init_attr){ 0 });
	struct ibv_cq *cq = ibv_create_cq(id->verbs, 1, NULL, NULL, 0);
	struct ibv_srq_init_attr_ex queue = {
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.xrcd = domain,
		.cq = cq,
	};
	struct ibv_qp_init_attr_ex request = {
		.qp_type = IBV_QPT_XRC_RECV,
		.comp_mask = IBV_QP_INIT_ATTR_XRCD,
		.xrcd = domain,
	};

	TRACE(rdma_create_srq_ex(id, &queue));
	TRACE(rdma_create_qp_ex(id, &request));
	TRACE_TRUE(queue.xrcd == domain && queue.cq == cq && request.xrcd == domain);
	trace_id(id);
	rdma_destroy_ep(id);
	trace_live_objects();
}

CASE(refused)
{
	const struct ibv_srq_init_attr_ex wanted = {
		.attr.max_wr = 10,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE,
		.srq_type = IBV_SRQT_XRC,
	};
	struct ibv_srq_init_attr_ex queue = wanted;
	struct rdma_cm_id *id = endpoint(IBV_QPT_XRC_RECV, NULL);

	script_failure("open_xrcd", EOPNOTSUPP);
	TRACE(rdma_create_srq_ex(id, &queue));
	script_failure("create_srq", ENOMEM);
	TRACE(rdma_create_srq_ex(id, &queue));
	printf("request: cq=%s\n", queue.cq ? "other" : "null");
	trace_live_objects();
	queue = wanted;
	TRACE(rdma_create_srq_ex(id, &queue));
	TRACE_TRUE(queue.cq == id->recv_cq && queue.xrcd && queue.pd == id->pd);
	TRACE(queue.comp_mask);
}
