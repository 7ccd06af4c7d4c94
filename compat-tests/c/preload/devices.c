/* When the adapter fails, the connection goes on over TCP. */
#include "machine.h"
#include "support/transport.h"

#define ADD_DEVICE "rdma link add $COMPAT_DEVICE type rxe netdev $COMPAT_NETDEV"
/* It waits until no process has the device open. */
#define DELETE_DEVICE "timeout 30 rdma link delete $COMPAT_DEVICE"

CASE(deleted_under_full_buffers_and_added_again)
{
	struct connection ends = moved(open_workers_connection());

	fill_both_ways(ends);
	machine_run(DELETE_DEVICE);
	drain_both_ways(ends);
	CHECK(is_on_tcp(ends));
	machine_run(ADD_DEVICE);
	moved(ends);
}

CASE(deleted_under_traffic)
{
	struct connection ends = moved(open_workers_connection());
	pid_t remover = IN_CHILD(machine_run(DELETE_DEVICE));

	WAIT_UNTIL(is_on_tcp(ends));
	OK(reap(remover));
	check_stays_on_tcp(ends, 0);
}

CASE(deleted_while_both_ends_wait)
{
	struct connection ends = moved(open_workers_connection());

	begin(ends.server, answer, 1);
	machine_run(DELETE_DEVICE);
	run(ends.client, ask, 1);
	finish(ends.server);
	CHECK(is_on_tcp(ends));
}

CASE(none_at_all)
{
	machine_run(DELETE_DEVICE);
	check_stays_on_tcp(open_connection(), MOVE_MS);
}
