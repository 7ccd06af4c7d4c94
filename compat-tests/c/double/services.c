/* Service records from the subnet administrator. */
#include <string.h>

#include "preload/double.h"

static const struct rdma_addrinfo sa = { .ai_flags = RAI_SA };

static struct rdma_cm_id *id_on_the_port(void)
{
	return cm_bound_id("id", RDMA_PS_IB, address_as_ib(address_of(LOCAL_GID, 0)));
}

static struct rdma_addrinfo *query(struct rdma_cm_id *id)
{
	struct rdma_addrinfo *found = NULL;

	TRACE(rdma_query_addrinfo(id, &found));
	trace_addrinfo(found);
	return found;
}

CASE(by_number_and_by_name)
{
	const char *services[] = {
		"4096",
		"0x1000",
		"010",
		"12abc",
		"storage",
		"",
		"99999999999999999999",
		"a name of sixty-three bytes, the most that a service record has",
	};

	script.service_records = 1;
	for (size_t i = 0; i < sizeof(services) / sizeof(*services); i++) {
		struct rdma_cm_id *id = id_on_the_port();

		if (!TRACE(rdma_resolve_addrinfo(id, NULL, services[i], &sa)))
			cm_expect(id, RDMA_CM_EVENT_ADDRINFO_RESOLVED);
		rdma_freeaddrinfo(query(id));
		cm_free_id(id);
	}
}

CASE(name_too_long)
{
	char name[65] = "";

	TRACE(rdma_resolve_addrinfo(id_on_the_port(), NULL, memset(name, 'x', 64), &sa));
}

CASE(more_records_than_one_query_holds)
{
	struct rdma_cm_id *id = id_on_the_port();

	script.service_records = 70;
	TRACE(rdma_resolve_addrinfo(id, NULL, "storage", &sa));
	query(id);
	cm_expect(id, RDMA_CM_EVENT_ADDRINFO_RESOLVED);
	TRACE(rdma_resolve_addrinfo(id, NULL, "storage", &sa));
	cm_resolve_addr(id, NULL, query(id)->ai_dst_addr);
	query(id);
}

CASE(no_record_then_one)
{
	struct rdma_cm_id *id = id_on_the_port();

	TRACE(rdma_resolve_addrinfo(id, NULL, "storage", &sa));
	cm_expect(id, RDMA_CM_EVENT_ADDRINFO_ERROR);
	query(id);
	TRACE(rdma_migrate_id(id, NULL));
	TRACE(rdma_resolve_addrinfo(id, NULL, "storage", &sa));
	script.service_records = 1;
	TRACE(rdma_resolve_addrinfo(id, NULL, "storage", &sa));
	query(id);
}

CASE(records_that_cannot_be_fetched)
{
	struct rdma_cm_id *id = id_on_the_port();

	script.service_records = 1;
	TRACE(rdma_resolve_addrinfo(id, NULL, "storage", &sa));
	script_failure("QUERY", ENOMEM);
	cm_expect(id, RDMA_CM_EVENT_ADDRINFO_ERROR);
	query(id);
}

CASE(getaddrinfo_asks_on_the_active_infiniband_port)
{
	struct rdma_addrinfo *found = NULL;

	TRACE(rdma_getaddrinfo(NULL, "storage", &sa, &found));
	script.service_records = 9;
	TRACE(rdma_getaddrinfo(NULL, "storage", &sa, &found));
	trace_addrinfo(found);
	rdma_freeaddrinfo(found);
}
