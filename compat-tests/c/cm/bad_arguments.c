/* Where upstream follows a null pointer or overruns a field: EINVAL, and the id still works. */
#include <string.h>

#include "cm.h"

#include <rdma/rdma_verbs.h>

#define INVALID(call) CHECK_ERRNO(call, EINVAL)

static struct rdma_cm_join_mc_attr_ex join_attributes(void)
{
	return (struct rdma_cm_join_mc_attr_ex){
		.comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
		.addr = address_of("239.1.1.1", 0),
	};
}

CASE(null_ids)
{
	struct rdma_cm_join_mc_attr_ex join = join_attributes();
	struct sockaddr *address = address_of_server(AF_INET);
	struct rdma_conn_param parameters = { 0 };
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;
	int value = 0;

	INVALID(rdma_get_cm_event(NULL, &event));
	INVALID(rdma_destroy_id(NULL));
	INVALID(rdma_bind_addr(NULL, address));
	INVALID(rdma_resolve_addr(NULL, NULL, address, 1));
	INVALID(rdma_resolve_route(NULL, 1));
	INVALID(rdma_create_qp(NULL, NULL, &(struct ibv_qp_init_attr){ 0 }));
	INVALID(rdma_create_qp_ex(NULL, &(struct ibv_qp_init_attr_ex){ 0 }));
	INVALID(rdma_create_srq(NULL, NULL, &(struct ibv_srq_init_attr){ 0 }));
	INVALID(rdma_create_srq_ex(NULL, &(struct ibv_srq_init_attr_ex){
						 .comp_mask = IBV_SRQ_INIT_ATTR_TYPE }));
	INVALID(rdma_init_qp_attr(NULL, &(struct ibv_qp_attr){ 0 }, &value));
	INVALID(rdma_connect(NULL, &parameters));
	INVALID(rdma_establish(NULL));
	INVALID(rdma_listen(NULL, 1));
	INVALID(rdma_get_request(NULL, &id));
	INVALID(rdma_accept(NULL, &parameters));
	INVALID(rdma_reject(NULL, NULL, 0));
	INVALID(rdma_reject_ece(NULL, NULL, 0));
	INVALID(rdma_notify(NULL, IBV_EVENT_COMM_EST));
	INVALID(rdma_disconnect(NULL));
	INVALID(rdma_join_multicast(NULL, join.addr, NULL));
	INVALID(rdma_join_multicast_ex(NULL, &join, NULL));
	INVALID(rdma_leave_multicast(NULL, join.addr));
	INVALID(rdma_set_option(NULL, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &value,
				sizeof(value)));
	INVALID(rdma_migrate_id(NULL, NULL));
	INVALID(rdma_write_cm_event(NULL, RDMA_CM_EVENT_USER, 0, 0));
	CHECK(!rdma_get_src_port(NULL) && !rdma_get_dst_port(NULL));
	rdma_destroy_qp(NULL);
	rdma_destroy_srq(NULL);
	rdma_destroy_ep(NULL);
	rdma_destroy_event_channel(NULL);
	rdma_free_devices(NULL);
	rdma_freeaddrinfo(NULL);
}

CASE(null_pointers)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);
	struct rdma_addrinfo address = { .ai_port_space = RDMA_PS_TCP };
	struct rdma_cm_id *id = pair.client, *made;
	int mask;

	INVALID(rdma_create_id(NULL, NULL, NULL, RDMA_PS_TCP));
	INVALID(rdma_create_ep(NULL, &address, NULL, NULL));
	INVALID(rdma_create_ep(&made, NULL, NULL, NULL));
	INVALID(rdma_getaddrinfo("127.0.0.1", "1", NULL, NULL));
	INVALID(rdma_get_request(cm_new_sync_id("sync", RDMA_PS_TCP), NULL));
	INVALID(rdma_create_qp(id, NULL, NULL));
	INVALID(rdma_create_qp_ex(id, NULL));
	INVALID(rdma_create_srq(id, NULL, NULL));
	INVALID(rdma_create_srq_ex(id, NULL));
	INVALID(rdma_init_qp_attr(id, NULL, &mask));
	INVALID(rdma_init_qp_attr(id, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_INIT }, NULL));
	INVALID(rdma_join_multicast_ex(id, NULL, NULL));
	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	cm_connect(&pair);
}

CASE(id_without_a_device)
{
	struct cm_pair pair = { .listener = cm_listen(RDMA_PS_TCP, address_of_server(AF_INET)) };
	struct ibv_srq_init_attr_ex xrc = { .comp_mask = IBV_SRQ_INIT_ATTR_TYPE,
					    .srq_type = IBV_SRQT_XRC };
	struct ibv_qp_init_attr request = cm_qp_attributes(IBV_QPT_RC);
	struct rdma_conn_param parameters = { .initiator_depth = 1, .qp_num = 7 };
	struct rdma_cm_id *id = pair.client = cm_new_id("client", RDMA_PS_TCP);

	INVALID(rdma_resolve_route(id, 1));
	INVALID(rdma_connect(id, &parameters));
	INVALID(rdma_accept(id, &parameters));
	INVALID(rdma_accept(id, NULL));
	INVALID(rdma_create_qp(id, NULL, &request));
	INVALID(rdma_create_srq(id, NULL, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } }));
	INVALID(rdma_create_srq_ex(id, &xrc));
	INVALID(rdma_connect(cm_new_id("datagram", RDMA_PS_UDP), NULL));
	cm_resolve_addr(id, address_of_client(AF_INET), address_of_server(AF_INET));
	cm_resolve_route(id);
	cm_connect(&pair);
}

static void accept_with_nothing(enum rdma_port_space ps)
{
	struct cm_pair pair = cm_prepare(ps, AF_INET);

	cm_request(&pair, NULL);
	INVALID(rdma_accept(pair.server, NULL));
	cm_accept(&pair, NULL);
}

CASE(accept_with_neither_qp_nor_parameters)
{
	accept_with_nothing(RDMA_PS_TCP);
	accept_with_nothing(RDMA_PS_UDP);
}

static const uint8_t filler[UINT8_MAX];

static struct rdma_conn_param *with_data(uint8_t length)
{
	static struct rdma_conn_param parameters;

	parameters = (struct rdma_conn_param){ filler, length, 1, 1, 0, 7, 7, 0, 0 };
	return &parameters;
}

/* The limits are those of the InfiniBand CM's messages, less the 36 bytes of the IP header. */
static struct cm_pair exceed_then_meet(enum rdma_port_space ps, uint8_t request, uint8_t reply)
{
	struct cm_pair pair = cm_prepare(ps, AF_INET);

	cm_create_qp(pair.client);
	INVALID(rdma_connect(pair.client, with_data(request + 1)));
	INVALID(rdma_connect(pair.client, with_data(UINT8_MAX)));
	cm_request(&pair, with_data(request));
	cm_create_qp(pair.server);
	INVALID(rdma_accept(pair.server, with_data(reply + 1)));
	INVALID(rdma_accept(pair.server, with_data(UINT8_MAX)));
	cm_accept(&pair, with_data(reply));
	return pair;
}

CASE(private_data_too_long)
{
	struct cm_pair pair = exceed_then_meet(RDMA_PS_TCP, 56, 196);

	cm_send(pair.client->qp, pair.server->qp, NULL);
	exceed_then_meet(RDMA_PS_UDP, 180, 136);
}

CASE(rejection_too_long)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);

	cm_request(&pair, NULL);
	INVALID(rdma_reject(pair.server, filler, 149));
	INVALID(rdma_reject_ece(pair.server, filler, UINT8_MAX));
	CHECK_EQ(rdma_reject(pair.server, filler, 148), 0);
	cm_expect(pair.client, RDMA_CM_EVENT_REJECTED);
}

static struct rdma_addrinfo server_address(void)
{
	return (struct rdma_addrinfo){
		.ai_family = AF_INET,
		.ai_qp_type = IBV_QPT_RC,
		.ai_port_space = RDMA_PS_TCP,
		.ai_dst_addr = address_of_server(AF_INET),
		.ai_dst_len = sizeof(struct sockaddr_in),
	};
}

CASE(private_data_too_long_after_connect_data)
{
	struct cm_pair pair = { .listener = cm_listen(RDMA_PS_TCP, address_of_server(AF_INET)) };
	struct rdma_addrinfo address = server_address();
	char header[1024] = "header";

	address.ai_connect = header;
	address.ai_connect_len = sizeof(header);
	INVALID(rdma_create_ep(&pair.client, &address, NULL, NULL));
	address.ai_connect_len = 36;
	CHECK_EQ(rdma_create_ep(&pair.client, &address, NULL, NULL), 0);
	CHECK_EQ(rdma_migrate_id(pair.client, rdma_create_event_channel()), 0);
	cm_create_qp(pair.client);
	/* The first two would wrap the one-byte length round to something that fits. */
	INVALID(rdma_connect(pair.client, with_data(220)));
	INVALID(rdma_connect(pair.client, with_data(UINT8_MAX)));
	INVALID(rdma_connect(pair.client, with_data(21)));
	CHECK_EQ(rdma_connect(pair.client, with_data(20)), 0);
	CHECK(!strcmp(
		cm_await(pair.listener, RDMA_CM_EVENT_CONNECT_REQUEST)->param.conn.private_data,
		header));
}

CASE(address_lengths)
{
	const socklen_t lengths[] = { 1, sizeof(struct sockaddr_in) - 1,
				      sizeof(struct sockaddr_storage) + 1, 1 << 30 };
	struct rdma_addrinfo address, *found;
	struct rdma_cm_id *id;

	for (size_t i = 0; i < sizeof(lengths) / sizeof(*lengths); i++) {
		address = server_address();
		address.ai_dst_len = lengths[i];
		INVALID(rdma_create_ep(&id, &address, NULL, NULL));
		if (lengths[i] > sizeof(struct sockaddr_storage))
			INVALID(rdma_getaddrinfo(NULL, NULL, &address, &found));
		address = server_address();
		address.ai_src_addr = address_of_client(AF_INET);
		address.ai_src_len = lengths[i];
		INVALID(rdma_create_ep(&id, &address, NULL, NULL));
		if (lengths[i] > sizeof(struct sockaddr_storage))
			INVALID(rdma_getaddrinfo(NULL, NULL, &address, &found));
		address.ai_flags = RAI_PASSIVE;
		INVALID(rdma_create_ep(&id, &address, NULL, NULL));
	}
	address = server_address();
	address.ai_dst_addr = NULL;
	INVALID(rdma_create_ep(&id, &address, NULL, NULL));
	INVALID(rdma_getaddrinfo(NULL, NULL, &address, &found));
	address = server_address();
	address.ai_route_len = sizeof(struct ibv_path_data);
	INVALID(rdma_create_ep(&id, &address, NULL, NULL));
}
