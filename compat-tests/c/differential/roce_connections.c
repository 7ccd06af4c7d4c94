/* Connections that need the InfiniBand CM protocol, which iWARP lacks. */
#include "trace.h"

CASE(ib_port_space)
{
	trace_events();

	struct cm_pair pair = cm_prepare(RDMA_PS_IB, AF_INET);

	cm_connect(&pair);
	cm_close(&pair);
}

CASE(af_ib)
{
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_IB);

	/* The kernel refuses these addresses on RoCE; the double connects with them. */
	TRACE(rdma_resolve_addr(id, address_of_client(AF_IB), address_of_server(AF_IB),
				CM_TIMEOUT_MS));
	TRACE(rdma_resolve_addr(id, NULL, address_of_server(AF_IB), CM_TIMEOUT_MS));
	trace_id(id);
}

CASE(type_of_service_and_ack_timeout)
{
	struct cm_pair pair = { cm_listen(RDMA_PS_TCP, address_of_server(AF_INET)),
				cm_new_id("client", RDMA_PS_TCP), NULL };
	uint8_t tos = 104, timeout = 15;

	trace_events();
	TRACE(rdma_set_option(pair.client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 1));
	TRACE(rdma_set_option(pair.client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
			      1));
	cm_resolve_addr(pair.client, address_of_client(AF_INET), address_of_server(AF_INET));
	cm_resolve_route(pair.client);
	cm_request(&pair, NULL);
	/* Set between making the QP and accepting, it must still reach the QP. */
	cm_create_qp(pair.server);
	timeout = 19;
	TRACE(rdma_set_option(pair.server, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
			      1));
	cm_accept(&pair, NULL);
}

static struct ibv_qp *own_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attributes = cm_qp_attributes(IBV_QPT_RC);

	attributes.send_cq = attributes.recv_cq = ibv_create_cq(id->verbs, 16, NULL, NULL, 0);

	struct ibv_qp *qp = ibv_create_qp(id->pd, &attributes);

	CHECK(qp);
	return qp;
}

static void move_to_rts(struct rdma_cm_id *id, struct ibv_qp *qp)
{
	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attributes = { .qp_state = state };
		int mask = 0;

		TRACE(rdma_init_qp_attr(id, &attributes, &mask));
		printf("mask=%#x\n", mask);
		trace_qp_attributes(id->context, &attributes);
		CHECK_EQ(ibv_modify_qp(qp, &attributes, mask), 0);
	}
}

static void trace_remote_ece(struct rdma_cm_id *id)
{
	struct ibv_ece ece = { 1, 1, 1 };

	TRACE(rdma_get_remote_ece(id, &ece));
	printf("vendor=%#x options=%#x mask=%u\n", ece.vendor_id, ece.options, ece.comp_mask);
}

CASE(callers_own_qps_with_ece)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);
	struct ibv_qp *client = own_qp(pair.client), *server = own_qp(pair.listener);
	struct rdma_conn_param parameters = { "own", 3, 2, 2, 0, 7, 7, 1, client->qp_num };
	struct ibv_qp_attr no_such_state = { .qp_state = IBV_QPS_ERR + 1 };
	int mask;

	trace_events();
	TRACE(rdma_init_qp_attr(pair.client, &no_such_state, &mask));
	TRACE(rdma_set_local_ece(pair.client, &(struct ibv_ece){ 0x15b3, 0xf0f, 0 }));
	TRACE(rdma_connect(pair.client, &parameters));
	pair.server = cm_take_request(pair.listener);
	trace_remote_ece(pair.server);
	TRACE(rdma_set_local_ece(pair.server, &(struct ibv_ece){ 0x15b3, 0x00f, 0 }));
	move_to_rts(pair.server, server);
	parameters.qp_num = server->qp_num;
	TRACE(rdma_accept(pair.server, &parameters));
	cm_expect(pair.client, RDMA_CM_EVENT_CONNECT_RESPONSE);
	trace_remote_ece(pair.client);
	move_to_rts(pair.client, client);
	TRACE(rdma_establish(pair.client));
	cm_expect(pair.server, RDMA_CM_EVENT_ESTABLISHED);
	cm_send(client, server, NULL);
	cm_disconnect(&pair);
	TRACE(cm_query_qp(client).qp_state);
}

CASE(callers_qps_placed_in_the_id)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);

	/* Still in RESET, so the library has to take them through INIT as well. */
	trace_events();
	pair.client->qp = own_qp(pair.client);
	cm_request(&pair, NULL);
	pair.server->qp = own_qp(pair.server);
	cm_accept(&pair, NULL);
	cm_send(pair.client->qp, pair.server->qp, NULL);
	cm_disconnect(&pair);
}

CASE(ece_arguments)
{
	struct rdma_cm_id *id = cm_bound_id("id", RDMA_PS_TCP, address_of_client(AF_INET));
	struct ibv_ece ece = { .vendor_id = 1 };

	trace_remote_ece(id);
	TRACE(rdma_set_local_ece(NULL, &ece));
	TRACE(rdma_set_local_ece(id, NULL));
	TRACE(rdma_set_local_ece(id, &(struct ibv_ece){ 0, 1, 0 }));
	TRACE(rdma_set_local_ece(id, &(struct ibv_ece){ 1, 1, 1 }));
	TRACE(rdma_get_remote_ece(NULL, &ece));
	TRACE(rdma_get_remote_ece(id, NULL));
	cm_create_qp(id);
	TRACE(rdma_set_local_ece(id, &ece));
	trace_remote_ece(id);
}

CASE(client_rejects_the_reply)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);

	trace_events();
	TRACE(rdma_connect(pair.client,
			   &(struct rdma_conn_param){ .qp_num = own_qp(pair.client)->qp_num }));
	pair.server = cm_take_request(pair.listener);
	cm_create_qp(pair.server);
	TRACE(rdma_accept(pair.server, NULL));
	cm_expect(pair.client, RDMA_CM_EVENT_CONNECT_RESPONSE);
	TRACE(rdma_reject(pair.client, "no", 2));
	cm_expect(pair.server, RDMA_CM_EVENT_REJECTED);
}

CASE(request_destroyed_unanswered)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);

	cm_request(&pair, NULL);
	trace_events();
	TRACE(rdma_destroy_id(pair.server));
	cm_expect(pair.client, RDMA_CM_EVENT_REJECTED);
}

CASE(notify_and_repeated_calls)
{
	struct cm_pair pair = cm_open(AF_INET);

	TRACE(rdma_notify(pair.server, IBV_EVENT_COMM_EST));
	TRACE(rdma_notify(pair.server, IBV_EVENT_PORT_ERR));
	cm_disconnect(&pair);
	TRACE(rdma_notify(pair.server, IBV_EVENT_PATH_MIG));
	TRACE(rdma_disconnect(pair.client));
	TRACE(rdma_accept(pair.server, NULL));
	trace_id(pair.server);
}

CASE(request_moves_to_its_own_channel)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);

	cm_request(&pair, NULL);
	trace_events();
	TRACE(rdma_migrate_id(pair.server, rdma_create_event_channel()));
	cm_free_id(pair.listener);
	cm_accept(&pair, NULL);
	cm_disconnect(&pair);
}
