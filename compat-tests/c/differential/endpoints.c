/* Synchronous ids and endpoints. The other end runs, unprinted, on a second thread. */
#include <pthread.h>

#include "trace.h"

static struct cm_pair pair;

static pthread_t start(void *(*other_end)(void *))
{
	pthread_t thread;

	CHECK_EQ(pthread_create(&thread, NULL, other_end, NULL), 0);
	return thread;
}

static void *accept_one(void *unused)
{
	pair.server = cm_take_request(pair.listener);
	cm_create_qp(pair.server);
	CHECK_EQ(rdma_accept(pair.server, &(struct rdma_conn_param){ .private_data = "yes",
								     .private_data_len = 3 }),
		 0);
	if (pair.server->qp_type != IBV_QPT_UD)
		cm_expect(pair.server, RDMA_CM_EVENT_ESTABLISHED);
	return unused;
}

static void *reject_one(void *unused)
{
	CHECK_EQ(rdma_reject(cm_take_request(pair.listener), "no", 2), 0);
	return unused;
}

static void *answer_disconnect(void *unused)
{
	cm_expect(pair.server, RDMA_CM_EVENT_DISCONNECTED);
	rdma_disconnect(pair.server);
	return unused;
}

static void *await_established(void *unused)
{
	cm_expect(pair.client, RDMA_CM_EVENT_ESTABLISHED);
	return unused;
}

static struct rdma_addrinfo *look_up(int flags, enum rdma_port_space ps, enum ibv_qp_type type)
{
	struct rdma_addrinfo *found = NULL,
			     hints = { .ai_flags = flags, .ai_port_space = ps, .ai_qp_type = type };

	if (!(flags & RAI_PASSIVE)) {
		hints.ai_src_addr = address_of_client(AF_INET);
		hints.ai_src_len = address_length(hints.ai_src_addr);
	}
	CHECK_EQ(rdma_getaddrinfo(case_setting("COMPAT_SERVER_ADDR"), address_service(), &hints,
				  &found),
		 0);
	return found;
}

static struct rdma_cm_id *endpoint(int flags, enum rdma_port_space ps, enum ibv_qp_type type)
{
	/* The type comes from the address, whatever the attributes say. */
	struct ibv_qp_init_attr request = cm_qp_attributes(IBV_QPT_UC);
	struct rdma_addrinfo *address = look_up(flags, ps, type);
	struct rdma_cm_id *id = NULL;

	CHECK_EQ(TRACE(rdma_create_ep(&id, address, NULL, &request)), 0);
	rdma_freeaddrinfo(address);
	trace_qp_request(id, &request);
	trace_id(id);
	return id;
}

static void connect_to(void *(*other_end)(void *), struct rdma_cm_id *id)
{
	pair.listener = cm_listen(id->ps, address_of_server(AF_INET));

	pthread_t server = start(other_end);

	TRACE(rdma_connect(id, NULL));
	pthread_join(server, NULL);
	trace_event(id->event);
}

CASE(active)
{
	struct rdma_cm_id *id = endpoint(0, RDMA_PS_TCP, IBV_QPT_RC);

	connect_to(accept_one, id);
	trace_id(id);
	cm_send(id->qp, pair.server->qp, NULL);

	pthread_t server = start(answer_disconnect);

	TRACE(rdma_disconnect(id));
	pthread_join(server, NULL);
	trace_event(id->event);
	rdma_destroy_ep(id);
}

CASE(active_rejected)
{
	struct rdma_cm_id *id = cm_new_sync_id("sync", RDMA_PS_TCP);

	TRACE(rdma_resolve_addr(id, address_of_client(AF_INET), address_of_server(AF_INET),
				CM_TIMEOUT_MS));
	trace_event(id->event);
	TRACE(rdma_resolve_route(id, CM_TIMEOUT_MS));
	trace_event(id->event);
	cm_create_qp(id);
	connect_to(reject_one, id);
	rdma_destroy_ep(id);
}

static struct rdma_cm_id *take_request(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *id = NULL;

	TRACE(rdma_listen(listener, 1));
	pair.client =
		cm_client(listener->ps, address_of_client(AF_INET), address_of_server(AF_INET));
	cm_create_qp(pair.client);
	CHECK_EQ(rdma_connect(pair.client,
			      &(struct rdma_conn_param){ "hello", 5, 1, 2, 0, 7, 7, 0, 0 }),
		 0);
	if (TRACE(rdma_get_request(listener, &id)))
		return NULL;
	TRACE_TRUE(id->channel != listener->channel && !listener->event);
	trace_event(id->event);
	trace_id(id);
	return id;
}

static void serve_one(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *id = take_request(listener);
	pthread_t client = start(await_established);

	CHECK(id);
	TRACE(rdma_accept(id, NULL));
	pthread_join(client, NULL);
	trace_id(id);
	/* Accepting acked the request, which was the listener's to wait for. */
	rdma_destroy_ep(listener);
	rdma_destroy_ep(id);
}

CASE(passive)
{
	serve_one(endpoint(RAI_PASSIVE, RDMA_PS_TCP, IBV_QPT_RC));
}

CASE(passive_with_the_callers_pd)
{
	struct ibv_pd *pd =
		ibv_alloc_pd(cm_bound_id("id", RDMA_PS_TCP, address_of_client(AF_INET))->verbs);
	struct ibv_qp_init_attr request = cm_qp_attributes(IBV_QPT_RC);
	struct rdma_addrinfo *address = look_up(RAI_PASSIVE, RDMA_PS_TCP, 0);
	struct rdma_cm_id *listener = NULL;

	TRACE(rdma_create_ep(&listener, address, pd, &request));
	rdma_freeaddrinfo(address);

	struct rdma_cm_id *id = take_request(listener);

	TRACE_TRUE(id && listener->pd == pd && id->pd == pd && id->qp->pd == pd);
	TRACE(rdma_reject(id, NULL, 0));
	rdma_destroy_ep(id);
	rdma_destroy_ep(listener);
	TRACE(ibv_dealloc_pd(pd));
}

CASE(without_a_qp_and_refused)
{
	struct rdma_addrinfo *passive = look_up(RAI_PASSIVE, RDMA_PS_TCP, 0),
			     *active = look_up(0, RDMA_PS_TCP, 0);
	struct ibv_qp_init_attr request = cm_qp_attributes(IBV_QPT_RC);
	struct rdma_cm_id *listener = NULL, *id = NULL, *refused = NULL;

	TRACE(rdma_create_ep(&id, active, NULL, NULL));
	trace_id(id);
	TRACE(rdma_create_ep(&listener, passive, NULL, NULL));
	CHECK(take_request(listener));
	TRACE(rdma_create_ep(&refused, passive, NULL, NULL));
	request.cap.max_recv_wr = 1U << 30;
	TRACE(rdma_create_ep(&refused, active, NULL, &request));
	active->ai_port_space = 0;
	TRACE(rdma_create_ep(&refused, active, NULL, NULL));
	TRACE_TRUE(refused == NULL);
	rdma_freeaddrinfo(passive);
	rdma_freeaddrinfo(active);
}

CASE(active_datagram)
{
	struct rdma_cm_id *id = endpoint(0, RDMA_PS_UDP, IBV_QPT_UD);

	connect_to(accept_one, id);
	cm_send(id->qp, pair.server->qp, &id->event->param.ud);
	rdma_destroy_ep(id);
}

CASE(passive_datagram)
{
	serve_one(endpoint(RAI_PASSIVE, RDMA_PS_UDP, IBV_QPT_UD));
}
