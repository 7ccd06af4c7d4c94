/* What is particular to iWARP, which runs over TCP. Both ends are on loopback. */
#include <sched.h>

#include "child.h"
#include "machine.h"
#include "support/mock.h"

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

/* Soft-iWARP completes a send while TCP still holds it. */
CASE(bytes_that_tcp_holds_are_not_overwritten)
{
	enum { LENGTH = 100000 };
	struct pair pair = open_pair();

	machine_run("tc qdisc add dev lo root netem delay 5ms");

	ssize_t sent = net.send(pair.client, pattern(0), LENGTH, 0);
	bool is_whole = receives_pattern(pair.server, LENGTH);

	machine_run("tc qdisc delete dev lo root");
	CHECK(sent == LENGTH && is_whole);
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

/* Drops the segments with data, which have the push flag, that leave the listener's port. */
static void lose_data_from(int listener)
{
	char command[300];

	snprintf(command, sizeof(command),
		 "tc qdisc add dev lo root handle 1: prio && "
		 "tc qdisc add dev lo parent 1:3 netem loss 100%% && "
		 "tc filter add dev lo parent 1: protocol ip u32 "
		 "match ip sport %d 0xffff match u8 8 8 at 33 flowid 1:3",
		 ntohs(local_name(listener).in.sin_port));
	machine_run(command);
}

/* TCP would deliver the reply together with whatever the server had sent after it. */
CASE(the_server_may_speak_before_its_reply_has_arrived)
{
	int listener = open_listener();

	lose_data_from(listener);

	int client = start_dialling(local_name(listener));

	send_text(take(listener), "hello");
	machine_run("tc qdisc delete dev lo root");
	CHECK(receives(client, "hello"));
}

CASE(the_server_may_speak_to_a_client_that_never_does)
{
	int listener = open_listener();
	struct mock *mock = mock_iwarp_client(listener);

	send_text(mock_join(mock, listener), "hello");
	WAIT_UNTIL(!strcmp(mock->memory.buffer, "hello"));
}

static void set_policy(int policy)
{
	OK(sched_setscheduler(0, policy, &(struct sched_param){ policy == SCHED_FIFO }));
}

static void send_once(int fd)
{
	send_text(fd, "early");
}

/* The library's threads inherit the policies, so the client runs before the accept has returned. */
static void serve_a_faster_client(void)
{
	set_policy(SCHED_FIFO);

	struct peer peer = peer_fork(send_once);

	set_policy(SCHED_IDLE);
	CHECK(receives(peer_accept(peer), "early"));
	peer_kill(peer);
}

CASE(what_is_sent_during_the_accept_arrives)
{
	machine_run("echo full >/sys/kernel/debug/sched/preempt");
	machine_run("echo 0 >/sys/devices/system/cpu/cpu1/online");

	bool arrives = child_succeeds(serve_a_faster_client);

	machine_run("echo 1 >/sys/devices/system/cpu/cpu1/online");
	machine_run("echo voluntary >/sys/kernel/debug/sched/preempt");
	CHECK(arrives);
}

CASE(a_chosen_port_is_one_that_tcp_has_free)
{
	union address address = server_address(AF_INET);

	/* A tenth of the ports that the kernel chooses from. */
	for (int i = 0; i < 2800; i++)
		OK(bind(socket(AF_INET, SOCK_STREAM, 0), &address.any, size_of(address)));
	for (int i = 0; i < 100; i++)
		OK(net.close(open_listener()));

	int listener = open_listener();

	for (int i = 0; i < 40; i++) {
		OK(net.close(dial(local_name(listener))));
		OK(net.close(take(listener)));
	}
}
