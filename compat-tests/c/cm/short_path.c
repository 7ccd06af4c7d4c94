/* What a connection may cost. differential/short_path.c shows that the counter counts. */
#include "connection_cost.h"

CASE(within_its_budget)
{
	for (int connection = 0; connection < 3; connection++) {
		struct connection_cost cost = measure_connection();

		CHECK(cost.client_calls > 0 && cost.client_calls <= 15);
		CHECK(cost.server_calls > 0 && cost.server_calls <= 9);
		CHECK_EQ(cost.client_modifies, 3);
		CHECK_EQ(cost.server_modifies, 3);
	}
	CHECK_EQ(pds_allocated, 1);
}
