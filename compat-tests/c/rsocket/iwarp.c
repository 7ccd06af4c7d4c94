/* What is particular to iWARP, which runs over TCP. Both ends are on loopback. */
#include "machine.h"
#include "tasks.h"

static long loopback_packets(void)
{
	FILE *file = fopen("/sys/class/net/lo/statistics/tx_packets", "re");
	long count;

	CHECK(file && fscanf(file, "%ld", &count) == 1);
	fclose(file);
	return count;
}

CASE(answered_probes_are_seen_by_neither_program)
{
	struct pair pair = open_pair();

	CHECK(talks(pair.client, pair.server) && stays_unreadable(pair.server));

	long before = loopback_packets();

	keep_alive_each_second(pair.client);
	keep_alive_each_second(pair.server);
	/* Two rounds from each end, of a read, its answer and an acknowledgement. */
	WAIT_UNTIL(loopback_packets() >= before + 2 * 2 * 3);
	CHECK(stays_unreadable(pair.client) && stays_unreadable(pair.server));
	CHECK(talks(pair.client, pair.server));
}

CASE(either_end_notices_a_peer_that_is_cut_off)
{
	struct pair pair = open_pair();
	int ends[] = { pair.client, pair.server };

	CHECK(talks(pair.client, pair.server));
	machine_run("tc qdisc add dev lo root netem loss 100%");
	for (int i = 0; i < COUNT(ends); i++) {
		keep_alive_each_second(ends[i]);
		OK(set_option(ends[i], IPPROTO_TCP, TCP_KEEPCNT, 1));
	}

	bool noticed = becomes(ends[0], POLLERR) && becomes(ends[1], POLLERR);

	machine_run("tc qdisc delete dev lo root");
	CHECK(noticed);
	for (int i = 0; i < COUNT(ends); i++)
		CHECK_ERRNO(next_receive(ends[i]), ETIMEDOUT);
}

CASE(a_chosen_port_is_one_that_tcp_has_free)
{
	union address address = server_address(AF_INET);

	/* A tenth of the ports that the kernel chooses from. */
	for (int i = 0; i < 2800; i++)
		OK(bind(socket(AF_INET, SOCK_STREAM, 0), &address.any, size_of(address)));
	for (int i = 0; i < 100; i++)
		OK(net.close(open_listener()));
}
