/* Many ids, many connections, and a library that is loaded again and again. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>

#include "cm.h"
#include "support/usage.h"

/* More than 16 bits can number. */
CASE(seventy_thousand_ids)
{
	enum { COUNT = 70000 };
	static struct rdma_cm_id *ids[COUNT];

	connect_once();

	struct usage before = usage_now();
	struct rdma_event_channel *channel = rdma_create_event_channel();

	for (int i = 0; i < COUNT; i++)
		CHECK_EQ(rdma_create_id(channel, &ids[i], "one of many", RDMA_PS_TCP), 0);
	cm_resolve_addr(ids[0], NULL, address_of_server(AF_INET));
	cm_resolve_addr(ids[COUNT - 1], NULL, address_of_server(AF_INET));
	connect_once();
	for (int i = 0; i < COUNT; i++)
		CHECK_EQ(rdma_destroy_id(ids[i]), 0);
	rdma_destroy_event_channel(channel);
	CHECK_USAGE(before);
}

enum { BATCH = 50 };

static void connect_or_accept(struct rdma_cm_id *id, typeof(rdma_connect) *call, bool with_qp)
{
	/* The kernel takes a number that it has seen lately for a stale connection. */
	static uint32_t unused_qp_number = 1 << 20;
	struct rdma_conn_param parameters = { .qp_num = unused_qp_number++ };

	if (with_qp)
		cm_create_qp(id);
	CHECK_EQ(call(id, &parameters), 0);
}

/* Moves a connection one step, and says whether this end is finished. Servers hang up. */
static bool advance(struct rdma_cm_id *id, enum rdma_cm_event_type event)
{
	static int clients, servers;
	bool is_client = *(char *)id->context == 'c';

	switch (event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		CHECK_EQ(rdma_resolve_route(id, CM_TIMEOUT_MS), 0);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		/* QPs are most of the emulator's work, so each batch has one on either side. */
		connect_or_accept(id, rdma_connect, clients++ % BATCH == 0);
		break;
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		connect_or_accept(id, rdma_accept, servers++ % BATCH == 0);
		break;
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		CHECK_EQ(rdma_establish(id), 0);
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		if (!is_client)
			CHECK_EQ(rdma_disconnect(id), 0);
		break;
	case RDMA_CM_EVENT_DISCONNECTED:
		return true;
	default:
		FAIL("%s got %s", (char *)id->context, rdma_event_str(event));
	}
	return false;
}

static void open_and_close_a_batch(int round)
{
	struct rdma_cm_id *id, *listener = cm_bound_id("listener", RDMA_PS_TCP, address_of_server(AF_INET));
	struct rdma_cm_event *event;

	(void)round;
	CHECK_EQ(rdma_listen(listener, BATCH), 0);
	for (int i = 0; i < BATCH; i++) {
		CHECK_EQ(rdma_create_id(listener->channel, &id, "client", RDMA_PS_TCP), 0);
		CHECK_EQ(rdma_resolve_addr(id, NULL, address_of_server(AF_INET), CM_TIMEOUT_MS), 0);
	}
	for (int ends = 2 * BATCH; ends > 0;) {
		CHECK_EQ(rdma_get_cm_event(listener->channel, &event), 0);
		id = event->id;

		bool finished = advance(id, event->event);

		CHECK_EQ(rdma_ack_cm_event(event), 0);
		if (finished)
			rdma_destroy_ep(id);
		ends -= finished;
	}
	cm_free_id(listener);
}

CASE(ten_thousand_connections)
{
	repeat_without_leaks(open_and_close_a_batch, 10000 / BATCH);
}

#define LOADED(library, name) ((typeof(name) *)dlsym(library, #name))

static void load_use_and_unload(int round)
{
	void *library = dlopen("./plugin.so", RTLD_NOW);
	struct rdma_cm_id *id;

	(void)round;
	CHECK(library && LOADED(library, rdma_create_id) != rdma_create_id);
	CHECK_EQ(LOADED(library, rdma_create_id)(NULL, &id, NULL, RDMA_PS_TCP), 0);
	CHECK_EQ(LOADED(library, rdma_bind_addr)(id, address_of_client(AF_INET)), 0);
	CHECK_EQ(LOADED(library, rdma_destroy_id)(id), 0);
	CHECK_EQ(dlclose(library), 0);
}

/* This program is linked to the library, so only a copy could ever be unloaded. */
CASE(dlopen_and_dlclose)
{
	Dl_info library;

	CHECK(dladdr(dlsym(RTLD_DEFAULT, "rdma_create_id"), &library));
	setenv("LIBRARY", library.dli_fname, 1);
	CHECK_EQ(system("cp \"$LIBRARY\" plugin.so"), 0);
	repeat_without_leaks(load_use_and_unload, 200);
}
