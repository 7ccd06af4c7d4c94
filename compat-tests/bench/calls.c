/* A program of its own, because counting replaces write and writev for all of it. */
#include "connection_cost.h"
#include "measure.h"

CASE(cm_calls)
{
	struct connection_cost cost = measure_connection();

	report("client", cost.client_calls);
	report("server", cost.server_calls);
}
