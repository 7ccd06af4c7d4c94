/* Connections over InfiniBand, with and without ECE. */
#include <arpa/inet.h>

#include "preload/double.h"

enum { VENDOR = 0x15b3, OTHER_VENDOR = 0x1111 };

static void connect_and_close(struct rdma_cm_id *id)
{
	cm_create_qp(id);
	trace_id(id);
	TRACE(rdma_connect(id, NULL));
	rdma_ack_cm_event(cm_next_event(id->channel));
	if (id->qp_type != IBV_QPT_UD && !TRACE(rdma_disconnect(id)))
		cm_expect(id, RDMA_CM_EVENT_DISCONNECTED);
	cm_free_id(id);
	trace_live_objects();
}

static struct rdma_cm_id *request_to(struct rdma_cm_id *listener)
{
	trace_id(listener);
	peer_connects();
	return cm_take_request(listener);
}

static struct rdma_cm_id *accept_on(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *server = request_to(listener);

	cm_create_qp(server);
	TRACE(rdma_accept(server, NULL));
	cm_expect(server, RDMA_CM_EVENT_ESTABLISHED);
	return server;
}

static void both_roles(void)
{
	connect_and_close(double_client(RDMA_PS_TCP));
	accept_on(double_listener(RDMA_PS_TCP));
}

CASE(over_ipoib)
{
	both_roles();
	connect_and_close(double_client(RDMA_PS_IPOIB));
}

CASE(over_af_ib)
{
	connect_and_close(cm_client(RDMA_PS_IB, NULL, address_as_ib(address_of(PEER_GID, 7471))));
	accept_on(cm_listen(RDMA_PS_IB, address_as_ib(address_of(LOCAL_GID, 7471))));
}

CASE(endpoint_with_a_route_and_connect_data)
{
	struct ibv_path_data route = { .flags = 0x2b, .path.dlid = 9, .path.mtu = IBV_MTU_1024 };
	struct rdma_addrinfo address = {
		.ai_family = AF_IB,
		.ai_qp_type = IBV_QPT_RC,
		.ai_port_space = RDMA_PS_TCP,
		.ai_dst_addr = address_as_ib(address_of(PEER_GID, 7471)),
		.ai_dst_len = sizeof(struct sockaddr_ib),
		.ai_route = &route,
		.ai_route_len = sizeof(route),
		.ai_connect = (char[]){ "header" },
		.ai_connect_len = 6,
	};
	struct ibv_qp_init_attr request = cm_qp_attributes(IBV_QPT_RC);
	struct rdma_conn_param parameters = { .private_data = "data", .private_data_len = 4 };
	struct rdma_cm_id *id = NULL;

	inet_pton(AF_INET6, LOCAL_GID, &route.path.sgid);
	inet_pton(AF_INET6, PEER_GID, &route.path.dgid);
	CHECK_EQ(rdma_create_ep(&id, &address, NULL, &request), 0);
	trace_qp_request(id, &request);
	/* The connect data outlives a refused call. */
	script_failure("CONNECT", ENOMEM);
	TRACE(rdma_connect(id, &parameters));
	TRACE(rdma_connect(id, &parameters));
	trace_id(id);
}

CASE(alternate_path_and_migration)
{
	script.alternate_path = true;
	connect_and_close(double_client(RDMA_PS_TCP));

	struct rdma_cm_id *server = accept_on(double_listener(RDMA_PS_TCP));

	TRACE(rdma_notify(server, IBV_EVENT_PATH_MIG));
}

CASE(kernel_without_device_index_or_ece)
{
	script.short_replies = true;
	script.adapter_ece = script.peer_ece = (struct ibv_ece){ VENDOR, 0x0ff, 0 };
	both_roles();
}

CASE(driver_that_takes_access_flags_only_in_init)
{
	script.strict_rtr = true;
	both_roles();
}

CASE(kernel_that_leaks_roce_mask_bits)
{
	script.leaks_roce_mask_bits = true;
	both_roles();
}

static void both_roles_with_ece(struct ibv_ece adapter, struct ibv_ece peer)
{
	script.adapter_ece = adapter;
	script.peer_ece = peer;
	both_roles();
}

CASE(ece_agreed)
{
	both_roles_with_ece((struct ibv_ece){ VENDOR, 0x0ff, 0 },
			    (struct ibv_ece){ VENDOR, 0xf0f, 0 });
}

CASE(ece_only_here)
{
	both_roles_with_ece((struct ibv_ece){ VENDOR, 0x0ff, 0 }, (struct ibv_ece){ 0 });
}

CASE(ece_only_at_the_peer)
{
	script.peer_ece = (struct ibv_ece){ VENDOR, 0xf0f, 0 };
	accept_on(double_listener(RDMA_PS_TCP));
}

CASE(ece_of_another_vendor)
{
	both_roles_with_ece((struct ibv_ece){ VENDOR, 0x0ff, 0 },
			    (struct ibv_ece){ OTHER_VENDOR, 0xf0f, 0 });
}

CASE(ece_refused_by_the_adapter)
{
	struct ibv_qp_init_attr request = cm_qp_attributes(IBV_QPT_RC);

	script.adapter_ece = script.peer_ece = (struct ibv_ece){ VENDOR, 0x0ff, 0 };

	struct rdma_cm_id *server = request_to(double_listener(RDMA_PS_TCP));

	script_failure("set_ece", EPROTO);
	TRACE(rdma_create_qp(server, NULL, &request));
	request = cm_qp_attributes(IBV_QPT_RC);
	script_failure("query_ece", EIO);
	TRACE(rdma_create_qp(server, NULL, &request));
	TRACE(rdma_reject_ece(server, NULL, 0));
	script_failure("set_ece", EPROTO);
	connect_and_close(double_client(RDMA_PS_TCP));
}
