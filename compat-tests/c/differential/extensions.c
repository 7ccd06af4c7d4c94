/* The inline calls of <rdma/rdma_cma_ext.h> work or fail cleanly on either library. */
#include "trace.h"

#include <rdma/rdma_cma_ext.h>

CASE(priority_and_high_availability_mode)
{
	struct cm_pair pair = { cm_listen(RDMA_PS_TCP, address_of_server(AF_INET)),
				cm_new_id("client", RDMA_PS_TCP), NULL };

	TRACE(rdma_set_priority(pair.client, 96));
	TRACE(rdma_set_high_availability_mode(pair.client, RDMA_ALIGN_WITH_NETDEVICE));
	TRACE(rdma_set_high_availability_mode(pair.client, RDMA_DISCONNECT_ON_NETDEVICE_CHANGE));
	TRACE(rdma_set_high_availability_mode(pair.client, 3));
	trace_events();
	cm_resolve_addr(pair.client, address_of_client(AF_INET), address_of_server(AF_INET));
	cm_resolve_route(pair.client);
	TRACE(rdma_set_priority(pair.client, 32));
	cm_connect(&pair);
	cm_close(&pair);
}
