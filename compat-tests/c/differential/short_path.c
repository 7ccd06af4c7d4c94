/* The counter that cm/short_path.c relies on, shown to give upstream's known figures too. */
#include "connection_cost.h"
#include "trace.h"

CASE(cost_of_a_connection)
{
	struct connection_cost cost = measure_connection();

	printf("system calls: client %d, server %d\n", cost.client_calls, cost.server_calls);
	printf("modifies: client %d, server %d\n", cost.client_modifies, cost.server_modifies);
	measure_connection();
	measure_connection();
	printf("PDs for three connections: %d\n", pds_allocated);
}
