/*
 * Sockets whose device is removed by a driver that does not wait for its users. The verbs and the
 * connection manager hear of a removal one after the other, in either order.
 */
#include <time.h>

#include "machine.h"
#include "support/plain.h"
#include "tasks.h"

/* The command itself lasts until this process has closed the device. */
static void unregister_device(void)
{
	machine_run("rdma link delete $COMPAT_DEVICE >/dev/null 2>&1 &");
}

static long cpu_ms(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

/* A thread that spins uses most of any period, however long the process is given to settle. */
static bool rests(void)
{
	long before = cpu_ms();

	usleep(200000);
	return cpu_ms() - before < 20;
}

static void check_streams(bool verbs_go_first)
{
	struct pair idle = open_pair(), busy = pair_of(idle.listener, tcp_socket());
	struct task *reader = task_block(receive_byte, idle.server);

	deliver(busy.server, busy.client, "it arrived");
	fill(busy.client);

	struct task *writer = task_block(send_until_error, busy.client);

	if (verbs_go_first)
		driver_disassociate();
	unregister_device();
	CHECK_EQ(task_finish(reader), -1);
	if (!verbs_go_first)
		driver_disassociate();
	CHECK_EQ(task_finish(writer), -1);
	CHECK(errno != EAGAIN && errno != EINTR);
	CHECK(receives(busy.client, "it arrived"));
	CHECK_EQ(next_receive(idle.client), -1);

	/* Not all that the writer was told was taken can have arrived. */
	char buffer[1 << 16];
	ssize_t got;

	do
		CHECK(becomes(busy.server, POLLIN));
	while ((got = net.recv(busy.server, buffer, sizeof(buffer), 0)) > 0);
	CHECK_EQ(got, -1);
	WAIT_UNTIL(rests());
	CHECK(!net.close(idle.client) && !net.close(idle.server) && !net.close(idle.listener));
	CHECK(!net.close(busy.client) && !net.close(busy.server));
	WAIT_UNTIL(rests());
}

CASE(streams_fail_when_the_verbs_go_first)
{
	check_streams(true);
}

CASE(streams_fail_when_the_event_comes_first)
{
	check_streams(false);
}

/* Says whether the datagram arrived, which it may by UDP, or whether a call reported an error. */
static bool arrives_or_fails(int from, int to)
{
	char byte;

	if (send_datagram(from, to, "x", 1) < 0)
		return errno != EAGAIN;
	if (!poll_one(to, POLLIN, QUIET_MS))
		return false;

	ssize_t got = net.recv(to, &byte, 1, MSG_DONTWAIT);

	CHECK(got != 0);
	return got > 0 || errno != EAGAIN;
}

CASE(datagrams_are_not_lost_in_silence_for_ever)
{
	int a = bound_socket(client_address(AF_INET), SOCK_DGRAM);
	int b = bound_socket(server_address(AF_INET), SOCK_DGRAM);

	acquaint(a, b);
	CHECK(driver_counts().sends > 0);
	set_nonblocking(a);
	set_nonblocking(b);
	driver_disassociate();
	unregister_device();
	WAIT_UNTIL(arrives_or_fails(a, b));
	WAIT_UNTIL(arrives_or_fails(b, a));
	WAIT_UNTIL(rests());
	CHECK(!net.close(a) && !net.close(b));
	WAIT_UNTIL(rests());
}
