/* Failures of the fabric, the kernel and the adapter at each step. */
#include "preload/double.h"

static void fail_next_event(enum rdma_cm_event_type event, int status)
{
	script.failure_event = event;
	script.failure_status = status;
}

CASE(synchronous_errors)
{
	struct rdma_cm_id *id = cm_new_sync_id("sync", RDMA_PS_TCP);
	struct sockaddr *peer = address_of(PEER_IP, 7471);

	fail_next_event(RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
	TRACE(rdma_resolve_addr(id, NULL, peer, 1));
	trace_event(id->event);
	TRACE(rdma_resolve_addr(id, NULL, peer, 1));
	fail_next_event(RDMA_CM_EVENT_ROUTE_ERROR, -ETIMEDOUT);
	TRACE(rdma_resolve_route(id, 1));
	trace_event(id->event);
	TRACE(rdma_resolve_route(id, 1));
	cm_create_qp(id);
	fail_next_event(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
	TRACE(rdma_connect(id, NULL));
	trace_event(id->event);
	rdma_destroy_ep(id);
	trace_live_objects();
}

CASE(no_pd_for_the_device)
{
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);

	script_failure("alloc_pd", ENOMEM);
	TRACE(rdma_resolve_addr(id, NULL, address_of(PEER_IP, 7471), 1));
	cm_expect(id, RDMA_CM_EVENT_ADDR_ERROR);
	cm_free_id(id);
}

CASE(reply_that_the_qp_cannot_take)
{
	struct rdma_cm_id *id = double_client(RDMA_PS_TCP);

	cm_create_qp(id);
	TRACE(rdma_connect(id, NULL));
	script.modify_error = ENETUNREACH;
	cm_expect(id, RDMA_CM_EVENT_CONNECT_ERROR);
	/* The caller has been told; what the kernel then reports is dropped, and needs no ack. */
	peer_causes(RDMA_CM_EVENT_REJECTED, 28);
	peer_causes(RDMA_CM_EVENT_DISCONNECTED, 0);
	cm_expect_nothing(id);
	cm_free_id(id);
}

CASE(accept_that_fails)
{
	struct rdma_cm_id *listener = double_listener(RDMA_PS_TCP);

	peer_connects();

	struct rdma_cm_id *server = cm_take_request(listener);

	cm_create_qp(server);
	script.modify_error = ENETUNREACH;
	TRACE(rdma_accept(server, NULL));
	trace_id(server);
	script.modify_error = 0;
	script_failure("ACCEPT", ENOMEM);
	TRACE(rdma_accept(server, NULL));
	trace_id(server);
}

CASE(request_that_cannot_be_set_up)
{
	struct rdma_cm_id *listener = cm_new_id("listener", RDMA_PS_IB);

	CHECK_EQ(rdma_bind_addr(listener, address_as_ib(address_of(LOCAL_GID, 7471))), 0);
	CHECK_EQ(rdma_listen(listener, 1), 0);
	TRACE(rdma_migrate_id(listener, NULL));
	peer_connects();
	peer_connects();

	struct rdma_cm_id *server = NULL;

	/* The first is dropped, and the second delivered. */
	script_failure("MIGRATE_ID", ENXIO);
	TRACE(rdma_get_request(listener, &server));
	cm_expect_nothing(listener);
	TRACE(rdma_destroy_id(server));

	peer_connects();
	peer_connects();
	script_failure("MIGRATE_ID", ENOMEM);
	if (TRACE(rdma_get_request(listener, &server)))
		CHECK_EQ(rdma_get_request(listener, &server), 0);
	TRACE(rdma_destroy_id(server));
	TRACE(rdma_destroy_id(listener));
}

CASE(qp_that_cannot_be_initialised)
{
	struct rdma_cm_id *id = double_client(RDMA_PS_TCP);
	struct ibv_qp_init_attr request = cm_qp_attributes(IBV_QPT_RC);

	script_failure("INIT_QP_ATTR", ENOENT);
	TRACE(rdma_create_qp(id, NULL, &request));
	trace_id(id);
	trace_live_objects();
}
