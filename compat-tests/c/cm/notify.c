/* rdma_notify passes a QP's events on to the connection. */
#include "cm.h"

CASE(establishment_before_the_clients_confirmation)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);

	cm_request(&pair, NULL);
	cm_create_qp(pair.server);
	CHECK_EQ(rdma_accept(pair.server, NULL), 0);
	/* The client confirms only when it fetches its event. */
	cm_expect_nothing(pair.server);
	CHECK_EQ(rdma_notify(pair.server, IBV_EVENT_COMM_EST), 0);
	cm_expect(pair.server, RDMA_CM_EVENT_ESTABLISHED);
	cm_expect(pair.client, RDMA_CM_EVENT_ESTABLISHED);
	cm_send(pair.client->qp, pair.server->qp, NULL);
	CHECK_ERRNO(rdma_notify(pair.server, IBV_EVENT_COMM_EST), EISCONN);
	cm_close(&pair);
}

CASE(path_migration)
{
	struct cm_pair pair = cm_open(AF_INET);
	struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_RTS };
	int mask;

	CHECK_EQ(rdma_notify(pair.client, IBV_EVENT_PATH_MIG), 0);
	/* From then on the kernel offers to load a new alternate path. */
	CHECK_EQ(rdma_init_qp_attr(pair.client, &attributes, &mask), 0);
	CHECK_EQ(mask, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
}
