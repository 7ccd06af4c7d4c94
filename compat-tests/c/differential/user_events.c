/* The calls of RDMACM_1.4. On a kernel that lacks their commands, they fail and the id lives on. */
#include <inttypes.h>

#include "trace.h"

CASE(user_event)
{
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);

	TRACE(rdma_write_cm_event(id, RDMA_CM_EVENT_ESTABLISHED, 0, 0));
	TRACE(rdma_write_cm_event(id, RDMA_CM_EVENT_INTERNAL, 0, 0));
	if (!TRACE(rdma_write_cm_event(id, RDMA_CM_EVENT_USER, -5, 0x1122334455667788))) {
		struct rdma_cm_event *event = cm_await(id, RDMA_CM_EVENT_USER);

		printf("status=%d arg=%#" PRIx64 "\n", event->status, event->param.arg);
		rdma_ack_cm_event(event);
	}
	cm_resolve_addr(id, NULL, address_of_server(AF_INET));
	cm_free_id(id);
}

static void query(struct rdma_cm_id *id)
{
	struct rdma_addrinfo *found = NULL;

	TRACE(rdma_query_addrinfo(id, &found));
	trace_addrinfo(found);
	rdma_freeaddrinfo(found);
}

CASE(resolve_addrinfo)
{
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);
	const char *node = case_setting("COMPAT_SERVER_ADDR");
	struct rdma_addrinfo hints = { .ai_flags = RAI_DNS, .ai_port_space = RDMA_PS_UDP };

	trace_events();
	query(id);
	for (int round = 0; round < 2; round++) {
		if (TRACE(rdma_resolve_addrinfo(id, node, "7471", round ? &hints : NULL)))
			continue;
		TRACE(rdma_resolve_addrinfo(id, node, "7471", NULL));
		cm_expect(id, RDMA_CM_EVENT_ADDRINFO_RESOLVED);
		query(id);
	}
	query(id);
	cm_resolve_addr(id, NULL, address_of_server(AF_INET));
	cm_free_id(id);
}

CASE(resolve_addrinfo_synchronously)
{
	struct rdma_cm_id *id = cm_new_sync_id("id", RDMA_PS_TCP);

	TRACE(rdma_resolve_addrinfo(id, "127.0.0.1", "7471", NULL));
	trace_id(id);
	query(id);
	TRACE(rdma_destroy_id(id));
}

CASE(resolve_addrinfo_failures)
{
	struct rdma_addrinfo sa = { .ai_flags = RAI_SA }, both = { .ai_flags = RAI_SA | RAI_DNS };
	struct rdma_addrinfo numeric = { .ai_flags = RAI_NUMERICHOST }, *found;
	struct rdma_cm_id *id = cm_bound_id("id", RDMA_PS_TCP, address_of_client(AF_INET));

	TRACE(rdma_resolve_addrinfo(NULL, "127.0.0.1", "7471", NULL));
	TRACE(rdma_resolve_addrinfo(id, NULL, "7471", &both));
	TRACE(rdma_resolve_addrinfo(id, "127.0.0.1", "7471", &sa));
	TRACE(rdma_resolve_addrinfo(id, NULL, NULL, &sa));
	TRACE(rdma_resolve_addrinfo(id, NULL, "7471", &sa));
	TRACE(rdma_resolve_addrinfo(id, "not a number", "7471", &numeric));
	TRACE(rdma_query_addrinfo(NULL, &found));
	TRACE(rdma_query_addrinfo(id, NULL));
	cm_expect_nothing(id);
}
