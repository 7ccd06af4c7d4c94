/* The QPs, CQs and SRQs that the library makes, and what it writes into the caller's attributes. */
#include "trace.h"

#include <rdma/rdma_verbs.h>

static struct rdma_cm_id *bound_id(void)
{
	return cm_bound_id("id", RDMA_PS_TCP, address_of_client(AF_INET));
}

static void create(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr request)
{
	TRACE(rdma_create_qp(id, pd, &request));
	trace_qp_request(id, &request);
	trace_id(id);
}

static void destroy(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	puts("destroyed the QP");
	trace_id(id);
}

CASE(with_the_librarys_cqs)
{
	struct rdma_cm_id *id = bound_id();
	struct ibv_qp_init_attr request = cm_qp_attributes(IBV_QPT_RC);

	request.qp_context = &request;
	request.sq_sig_all = 1;
	create(id, NULL, request);
	TRACE_TRUE(id->qp->qp_context == &request && id->send_cq_channel != id->recv_cq_channel);
	create(id, NULL, request);
	destroy(id);
}

CASE(with_the_callers_pd_and_cqs)
{
	struct rdma_cm_id *id = bound_id();
	struct ibv_qp_init_attr request = cm_qp_attributes(IBV_QPT_RC);
	struct ibv_cq *cq = ibv_create_cq(id->verbs, 32, NULL, NULL, 0);
	struct ibv_pd *pd = ibv_alloc_pd(id->verbs);

	request.send_cq = request.recv_cq = cq;
	create(id, pd, request);
	destroy(id);
	TRACE_TRUE(id->pd == pd);
	request.recv_cq = NULL;
	create(id, NULL, request);
	destroy(id);
	TRACE(rdma_destroy_id(id));
	TRACE(ibv_destroy_cq(cq));
	TRACE(ibv_dealloc_pd(pd));
}

CASE(with_only_the_send_cq_made)
{
	struct rdma_cm_id *id = bound_id();
	struct ibv_qp_init_attr request = cm_qp_attributes(IBV_QPT_RC);

	request.recv_cq = ibv_create_cq(id->verbs, 32, NULL, NULL, 0);
	create(id, NULL, request);
	destroy(id);
}

CASE(refused_qps)
{
	struct rdma_cm_id *id = bound_id();
	struct ibv_qp_init_attr request = cm_qp_attributes(IBV_QPT_RC);

	create(id, ibv_alloc_pd(ibv_open_device(id->verbs->device)), request);
	request.cap.max_recv_wr = 1U << 30;
	create(id, NULL, request);
	request = cm_qp_attributes(IBV_QPT_RC);
	request.cap.max_send_sge = 1000;
	create(id, NULL, request);
	create(id, NULL, cm_qp_attributes(IBV_QPT_RC));
}

CASE(extended_attributes)
{
	struct rdma_cm_id *id = bound_id();
	struct ibv_qp_init_attr_ex request = {
		.qp_type = IBV_QPT_RC,
		.cap = cm_qp_attributes(IBV_QPT_RC).cap,
		/* Not in the mask, so never read. */
		.pd = (void *)&request,
	};
	struct ibv_qp_init_attr_ex with_operations = request;

	TRACE(rdma_create_qp_ex(id, &request));
	TRACE_TRUE(request.pd == id->pd);
	TRACE(request.comp_mask);
	trace_qp_request(id, (struct ibv_qp_init_attr *)&request);
	trace_id(id);
	TRACE(rdma_create_qp_ex(id, &request));
	destroy(id);

	with_operations.comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	with_operations.send_ops_flags = IBV_QP_EX_WITH_SEND;
	if (!TRACE(rdma_create_qp_ex(id, &with_operations)))
		TRACE(ibv_qp_to_qp_ex(id->qp) != NULL);
	TRACE(with_operations.comp_mask);
}

CASE(shared_receive_queue)
{
	struct ibv_srq_init_attr request = { .srq_context = &request, .attr = { 10, 1, 0 } };
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);

	trace_events();
	cm_request(&pair, NULL);
	TRACE(rdma_create_srq(pair.server, NULL, &request));
	printf("srq: wr=%u sge=%u\n", request.attr.max_wr, request.attr.max_sge);
	TRACE_TRUE(pair.server->srq->srq_context == &request);
	create(pair.server, NULL, cm_qp_attributes(IBV_QPT_RC));
	cm_accept(&pair, NULL);
	cm_send(pair.client->qp, pair.server->qp, NULL);
	cm_disconnect(&pair);
	destroy(pair.server);
	rdma_destroy_srq(pair.server);
	trace_id(pair.server);
}

CASE(extended_and_refused_srqs)
{
	struct rdma_cm_id *id = bound_id();
	struct ibv_srq_init_attr_ex request = { .attr = { 10, 1, 0 } };
	struct ibv_srq_init_attr huge = { .attr = { 1U << 30, 1, 0 } },
				 small = { .attr = request.attr };

	TRACE(rdma_create_srq(id, NULL, &huge));
	TRACE(rdma_create_srq_ex(id, &request));
	request.comp_mask = IBV_SRQ_INIT_ATTR_TYPE;
	request.srq_type = IBV_SRQT_XRC;
	TRACE(rdma_create_srq_ex(id, &request));
	trace_id(id);
	request.srq_type = IBV_SRQT_BASIC;
	TRACE(rdma_create_srq_ex(id, &request));
	TRACE(request.comp_mask);
	TRACE_TRUE(request.pd == id->pd);
	trace_id(id);
	rdma_destroy_srq(id);
	TRACE(rdma_create_srq(id, ibv_alloc_pd(id->verbs), &small));
	trace_id(id);
	cm_free_id(id);
}
