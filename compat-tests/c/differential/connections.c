/* Asynchronous reliable connections. */
#include "trace.h"

static struct cm_pair traced_pair(enum rdma_port_space ps, int family)
{
	trace_events();
	return cm_prepare(ps, family);
}

static void open_and_close(enum rdma_port_space ps, int family)
{
	struct cm_pair pair = traced_pair(ps, family);

	cm_connect(&pair);
	TRACE_TRUE(rdma_get_src_port(pair.client) == rdma_get_dst_port(pair.server));
	TRACE_TRUE(pair.client->verbs == pair.server->verbs && pair.client->pd == pair.server->pd);
	TRACE_TRUE(pair.server->channel == pair.listener->channel);
	cm_close(&pair);
}

CASE(ipv4)
{
	open_and_close(RDMA_PS_TCP, AF_INET);
}

CASE(ipv6)
{
	open_and_close(RDMA_PS_TCP, AF_INET6);
}

CASE(to_a_wildcard_listener)
{
	struct cm_pair pair = { .listener = cm_listen(RDMA_PS_TCP,
						      address_of("0.0.0.0", address_port())) };

	trace_events();
	pair.client =
		cm_client(RDMA_PS_TCP, address_of_client(AF_INET), address_of_server(AF_INET));
	cm_connect(&pair);
	trace_id(pair.listener);
	cm_close(&pair);
}

static void connect_with(struct rdma_conn_param request, struct rdma_conn_param reply)
{
	struct cm_pair pair = traced_pair(RDMA_PS_TCP, AF_INET);

	cm_request(&pair, &request);
	cm_accept(&pair, &reply);
	cm_close(&pair);
}

CASE(parameters_and_private_data)
{
	/* With a QP on the id, qp_num and srq are ignored. */
	connect_with((struct rdma_conn_param){ "request", 7, 3, 2, 1, 5, 4, 1, 0xabc },
		     (struct rdma_conn_param){ "reply", 5, 2, 1, 1, 0, 6, 1, 0xdef });
}

CASE(no_reads_and_the_longest_private_data)
{
	uint8_t data[196];

	for (size_t i = 0; i < sizeof(data); i++)
		data[i] = i + 1;
	connect_with((struct rdma_conn_param){ .private_data = data, .private_data_len = 56 },
		     (struct rdma_conn_param){ .private_data = data, .private_data_len = 196 });
}

CASE(greatest_depths)
{
	/* A length without data counts as none. */
	struct rdma_conn_param greatest = {
		NULL, 9, RDMA_MAX_RESP_RES, RDMA_MAX_INIT_DEPTH, 0, 200, 200, 0, 0
	};

	connect_with(greatest, greatest);
}

CASE(accept_takes_depths_from_the_request)
{
	struct cm_pair pair = traced_pair(RDMA_PS_TCP, AF_INET);

	cm_request(&pair,
		   &(struct rdma_conn_param){ .responder_resources = 3, .initiator_depth = 6 });
	cm_accept(&pair, NULL);
}

CASE(depths_beyond_the_device)
{
	struct rdma_conn_param responder = { .responder_resources = 254 };
	struct rdma_conn_param initiator = { .initiator_depth = 254 };
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);

	cm_create_qp(pair.client);
	TRACE(rdma_connect(pair.client, &responder));
	TRACE(rdma_connect(pair.client, &initiator));
	cm_request(&pair, NULL);
	cm_create_qp(pair.server);
	TRACE(rdma_accept(pair.server, &responder));
	TRACE(rdma_accept(pair.server, &initiator));
	trace_events();
	cm_accept(&pair, NULL);
	TRACE(rdma_connect(pair.client, NULL));
	TRACE(rdma_establish(pair.client));
}

CASE(server_disconnects)
{
	struct cm_pair pair = cm_open(AF_INET);

	trace_events();
	cm_disconnect(&(struct cm_pair){ .client = pair.server, .server = pair.client });
}

static void refuse(int (*reject)(struct rdma_cm_id *, const void *, uint8_t))
{
	struct cm_pair pair = traced_pair(RDMA_PS_TCP, AF_INET);

	cm_request(&pair, NULL);
	TRACE(reject(pair.server, "not today", 9));
	cm_expect(pair.client, RDMA_CM_EVENT_REJECTED);
}

CASE(rejected)
{
	refuse(rdma_reject);
}

CASE(rejected_over_ece)
{
	refuse(rdma_reject_ece);
}

CASE(nobody_listens)
{
	struct cm_pair pair = traced_pair(RDMA_PS_TCP, AF_INET);

	cm_free_id(pair.listener);
	cm_create_qp(pair.client);
	if (!TRACE(rdma_connect(pair.client, NULL)))
		cm_expect(pair.client, RDMA_CM_EVENT_REJECTED);
}
