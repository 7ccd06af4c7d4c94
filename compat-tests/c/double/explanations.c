/* What the log says about events that a guest cannot cause, or only after minutes. */
#include <string.h>

#include "preload/double.h"
#include "said.h"

static const char *said_to(struct rdma_cm_id *id, enum rdma_cm_event_type event, int status)
{
	peer_causes(event, status);
	CHECK_EQ(cm_expect(id, event), status);
	return said_text();
}

static const char *said_about(enum rdma_cm_event_type event, int status)
{
	return said_to(double_client(RDMA_PS_TCP), event, status);
}

CASE(every_reject_reason_has_a_name)
{
	enum { UNASSIGNED = 34, LAST = 35 };

	said_start("warn");

	struct rdma_cm_id *id = double_client(RDMA_PS_TCP);

	for (int reason = 1; reason <= LAST + 1; reason++) {
		const char *line = said_to(id, RDMA_CM_EVENT_REJECTED, reason);

		CHECK_LINE(line, PEER_IP, "on ib0/2", formatted("rejected, reason %d (", reason), "): ");
		CHECK_EQ(!!strstr(line, "unknown reason"), reason == UNASSIGNED || reason > LAST);
	}
	CHECK_LINE(said_about(RDMA_CM_EVENT_REJECTED, 10), "(stale connection)", "retry");
	CHECK_LINE(said_about(RDMA_CM_EVENT_REJECTED, 26), "(invalid path MTU)", "the same MTU");
}

CASE(failures_of_the_fabric)
{
	said_start("warn");
	CHECK_LINE(said_about(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT), "the peer did not answer",
		   "UDP port 4791");
	CHECK_LINE(said_about(RDMA_CM_EVENT_ROUTE_ERROR, -ETIMEDOUT), "no route", "subnet manager");
	CHECK_LINE(said_about(RDMA_CM_EVENT_CONNECT_ERROR, -EPROTO), "CONNECT_ERROR: Protocol error");
	CHECK_LINE(said_about(RDMA_CM_EVENT_DEVICE_REMOVAL, 0), "its device was removed");
}

CASE(no_memory_for_a_protection_domain)
{
	said_start("warn");
	script_failure("alloc_pd", ENOMEM);
	CHECK_ERRNO(rdma_bind_addr(cm_new_id("id", RDMA_PS_TCP), address_of(LOCAL_IP, 0)), ENOMEM);
	SAID("ib0", "Cannot allocate memory", "ulimit -l");
}
