/* The verbs that the rdma_* functions call: each one, in order, with its arguments. */
#include <link.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>

#include "verbs_tracer.h"

static void expect(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	step = "rdma_get_cm_event";
	cm_expect(id, type);
	step = NULL;
}

static struct rdma_cm_id *new_id(const char *name, enum rdma_port_space ps)
{
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;

	step = "rdma_create_event_channel";
	CHECK(channel = rdma_create_event_channel());
	STEP_OK(rdma_create_id(channel, &id, (void *)name, ps));
	return id;
}

static struct rdma_cm_id *bound_id(enum rdma_port_space ps)
{
	struct rdma_cm_id *id = new_id("bound", ps);

	STEP_OK(rdma_bind_addr(id, address_of_server(AF_INET)));
	return id;
}

static struct cm_pair prepare(enum rdma_port_space ps)
{
	struct cm_pair pair = { .listener = bound_id(ps), .client = new_id("client", ps) };

	STEP_OK(rdma_listen(pair.listener, 1));
	STEP_OK(rdma_resolve_addr(pair.client, address_of_client(AF_INET), address_of_server(AF_INET), CM_TIMEOUT_MS));
	expect(pair.client, RDMA_CM_EVENT_ADDR_RESOLVED);
	STEP_OK(rdma_resolve_route(pair.client, CM_TIMEOUT_MS));
	expect(pair.client, RDMA_CM_EVENT_ROUTE_RESOLVED);
	return pair;
}

static void create_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attributes = cm_qp_attributes(id->qp_type);

	attributes.qp_context = id;
	attributes.cap.max_inline_data = 16;
	STEP_OK(rdma_create_qp(id, NULL, &attributes));
}

static void request(struct cm_pair *pair, struct rdma_conn_param *parameters)
{
	create_qp(pair->client);
	STEP_OK(rdma_connect(pair->client, parameters));
	step = "rdma_get_cm_event";
	pair->server = cm_take_request(pair->listener);
	step = NULL;
}

static void accept_request(struct cm_pair *pair, struct rdma_conn_param *parameters)
{
	create_qp(pair->server);
	STEP_OK(rdma_accept(pair->server, parameters));
	expect(pair->client, RDMA_CM_EVENT_ESTABLISHED);
}

static void destroy(struct rdma_cm_id *id)
{
	if (id->qp)
		STEP(rdma_destroy_qp(id));
	STEP_OK(rdma_destroy_id(id));
}

static void destroy_all(struct cm_pair pair)
{
	destroy(pair.client);
	destroy(pair.server);
	destroy(pair.listener);
}

static void connect_and_close(struct rdma_conn_param *asked, struct rdma_conn_param *granted)
{
	struct cm_pair pair = prepare(RDMA_PS_TCP);

	request(&pair, asked);
	accept_request(&pair, granted);
	expect(pair.server, RDMA_CM_EVENT_ESTABLISHED);
	STEP_OK(rdma_disconnect(pair.client));
	expect(pair.server, RDMA_CM_EVENT_DISCONNECTED);
	/* iWARP has closed both ends by now, and may refuse. */
	STEP(rdma_disconnect(pair.server));
	expect(pair.client, RDMA_CM_EVENT_DISCONNECTED);
	destroy_all(pair);
}

CASE(connection)
{
	connect_and_close(NULL, NULL);
}

CASE(connection_with_parameters)
{
	connect_and_close(&(struct rdma_conn_param){ .responder_resources = 2, .initiator_depth = 3,
						     .retry_count = 4, .rnr_retry_count = 5 },
			  &(struct rdma_conn_param){ .responder_resources = 3, .initiator_depth = 1,
						     .rnr_retry_count = 6 });
}

CASE(rejection)
{
	struct cm_pair pair = prepare(RDMA_PS_TCP);

	request(&pair, NULL);
	STEP_OK(rdma_reject(pair.server, NULL, 0));
	expect(pair.client, RDMA_CM_EVENT_REJECTED);
	destroy_all(pair);
}

CASE(shared_receive_queue)
{
	struct rdma_cm_id *id = bound_id(RDMA_PS_TCP);
	struct ibv_srq_init_attr attributes = { .srq_context = id, .attr = { 10, 1, 0 } };

	STEP_OK(rdma_create_srq(id, NULL, &attributes));
	create_qp(id);
	STEP(rdma_destroy_qp(id));
	STEP(rdma_destroy_srq(id));
	destroy(id);
}

CASE(the_callers_domain_and_queue)
{
	struct rdma_cm_id *id = bound_id(RDMA_PS_TCP);
	struct ibv_qp_init_attr attributes = cm_qp_attributes(IBV_QPT_RC);
	struct ibv_pd *pd = ibv_alloc_pd(id->verbs);

	attributes.send_cq = attributes.recv_cq = ibv_create_cq(id->verbs, 16, NULL, NULL, 0);
	STEP_OK(rdma_create_qp(id, pd, &attributes));
	destroy(id);
}

CASE(device_list)
{
	struct ibv_context **devices;

	for (int i = 0; i < 2; i++) {
		step = "rdma_get_devices";
		CHECK(devices = rdma_get_devices(NULL));
		STEP(rdma_free_devices(devices));
	}
}

static struct rdma_cm_id *endpoint(int flags)
{
	struct rdma_addrinfo *found, hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr attributes = cm_qp_attributes(IBV_QPT_RC);
	struct rdma_cm_id *id;

	STEP_OK(rdma_getaddrinfo(case_setting("COMPAT_SERVER_ADDR"), address_service(), &hints, &found));
	STEP_OK(rdma_create_ep(&id, found, NULL, &attributes));
	STEP(rdma_freeaddrinfo(found));
	return id;
}

/* The other end of a synchronous call, which is not printed. */
static void *serve(void *listener)
{
	struct rdma_cm_id *server = cm_take_request(listener);

	cm_create_qp(server);
	CHECK_EQ(rdma_accept(server, NULL), 0);
	cm_expect(server, RDMA_CM_EVENT_ESTABLISHED);
	return server;
}

static void *dial(void *client)
{
	cm_create_qp(client);
	CHECK_EQ(rdma_connect(client, NULL), 0);
	cm_expect(client, RDMA_CM_EVENT_ESTABLISHED);
	return client;
}

CASE(active_endpoint)
{
	struct rdma_cm_id *listener = cm_listen(RDMA_PS_TCP, address_of_server(AF_INET));
	struct rdma_cm_id *id = endpoint(0);
	pthread_t other_end;

	CHECK_EQ(pthread_create(&other_end, NULL, serve, listener), 0);
	STEP_OK(rdma_connect(id, NULL));
	CHECK_EQ(pthread_join(other_end, NULL), 0);
	STEP(rdma_destroy_ep(id));
}

CASE(passive_endpoint)
{
	struct rdma_cm_id *listener = endpoint(RAI_PASSIVE), *id;
	struct rdma_cm_id *client = cm_client(RDMA_PS_TCP, NULL, address_of_server(AF_INET));
	pthread_t other_end;

	STEP_OK(rdma_listen(listener, 1));
	CHECK_EQ(pthread_create(&other_end, NULL, dial, client), 0);
	STEP_OK(rdma_get_request(listener, &id));
	STEP_OK(rdma_accept(id, NULL));
	CHECK_EQ(pthread_join(other_end, NULL), 0);
	STEP(rdma_destroy_ep(id));
	STEP(rdma_destroy_ep(listener));
}

CASE(roce_extended_qp)
{
	struct rdma_cm_id *id = bound_id(RDMA_PS_TCP);
	struct ibv_qp_init_attr_ex attributes = {
		.qp_type = IBV_QPT_RC,
		.cap = cm_qp_attributes(IBV_QPT_RC).cap,
		.comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};

	STEP_OK(rdma_create_qp_ex(id, &attributes));
	destroy(id);
}

CASE(roce_datagrams)
{
	struct cm_pair pair = prepare(RDMA_PS_UDP);

	request(&pair, NULL);
	accept_request(&pair, NULL);
	destroy_all(pair);
}

CASE(roce_multicast)
{
	/* Joining announces the group on the link, so it is kept to the guest. */
	case_setting("COMPAT_DISPOSABLE");

	struct rdma_cm_id *id = bound_id(RDMA_PS_UDP);
	struct rdma_cm_join_mc_attr_ex send_only = {
		RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
		RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, address_of("239.1.1.2", 0)
	};

	create_qp(id);
	STEP_OK(rdma_join_multicast(id, address_of("239.1.1.1", 0), NULL));
	expect(id, RDMA_CM_EVENT_MULTICAST_JOIN);
	STEP_OK(rdma_join_multicast_ex(id, &send_only, NULL));
	expect(id, RDMA_CM_EVENT_MULTICAST_JOIN);
	STEP_OK(rdma_leave_multicast(id, address_of("239.1.1.1", 0)));
	STEP_OK(rdma_leave_multicast(id, send_only.addr));
	destroy(id);
}

/* These ask nothing of a device. */
static bool is_harmless(const char *name)
{
	static const char *const starts[] = {
		"ibv_ack_cq_events", "ibv_copy_", "ibv_free_device_list", "ibv_get_device_guid",
		"ibv_get_device_index", "ibv_get_sysfs_path", "ibv_is_fork_initialized", "ibv_read_sysfs_file",
	};

	for (size_t i = 0; i < sizeof(starts) / sizeof(starts[0]); i++)
		if (!strncmp(name, starts[i], strlen(starts[i])))
			return true;
	return false;
}

static const struct link_map *file_of(const void *symbol)
{
	struct link_map *file;
	Dl_info unused;

	CHECK(dladdr1(symbol, &unused, (void **)&file, RTLD_DL_LINKMAP));
	return file;
}

CASE(every_verb_that_the_library_imports_is_traced)
{
	const char *names = NULL;
	size_t size = 0, traced = 0;

	for (const ElfW(Dyn) *entry = file_of(dlsym(RTLD_NEXT, "rdma_create_id"))->l_ld; entry->d_tag; entry++) {
		names = entry->d_tag == DT_STRTAB ? (const char *)entry->d_un.d_ptr : names;
		size = entry->d_tag == DT_STRSZ ? entry->d_un.d_val : size;
	}
	CHECK(names);
	for (const char *name = names; name < names + size; name += strlen(name) + 1) {
		if (strncmp(name + (*name == '_'), "ibv_", strlen("ibv_")) || is_harmless(name))
			continue;
		if (file_of(dlsym(RTLD_DEFAULT, name)) != file_of(&provider))
			FAIL("verbs_tracer.h lacks %s", name);
		traced++;
	}
	TRACE_TRUE(traced > 20);
}
