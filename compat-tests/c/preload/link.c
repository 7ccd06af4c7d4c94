/* Two hosts whose cable drops RDMA's packets alone. The server echoes until it is killed. */
#include "machine.h"
#include "said.h"
#include "support/transport.h"

enum { PORT = 7481, OUTGOING = 1, INCOMING = 2, BOTH_WAYS = OUTGOING | INCOMING };

static union address echo_address(void)
{
	union address address = server_address(AF_INET);

	address.in.sin_port = htons(PORT);
	return address;
}

/* The client is killed in the end, which is a reset. */
static long echo_and_close(int fd)
{
	char bytes[1 << 16];
	ssize_t got;

	while ((got = read(fd, bytes, sizeof(bytes))) > 0 && send(fd, bytes, got, MSG_NOSIGNAL) == got)
		;
	return close(fd);
}

CASE(server)
{
	int listener = tcp_socket();

	OK(set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1));
	CHECK(!bind_to(listener, echo_address()) && !listen(listener, 16));
	puts("listening");
	for (;;) {
		int fd = accept(listener, NULL, NULL);

		CHECK(fd >= 0);
		task_start(echo_and_close, fd);
	}
}

/* RoCE is UDP to port 4791. */
static void drop(int directions)
{
	const char *filter = "protocol ip u32 match ip protocol 17 0xff match ip dport 4791 0xffff";

	machine_run("tc qdisc add dev $COMPAT_NETDEV clsact");
	/* "drop" would fail the send, after which Soft-RoCE sends no management datagram again. */
	if (directions & OUTGOING)
		machine_run(formatted("tc filter add dev $COMPAT_NETDEV egress %s action trap", filter));
	if (directions & INCOMING)
		machine_run(formatted("tc filter add dev $COMPAT_NETDEV ingress %s action drop", filter));
}

static void mend(void)
{
	machine_run("tc qdisc delete dev $COMPAT_NETDEV clsact");
}

static void dial_echo(struct endpoint *end, size_t)
{
	end->fd = dial(echo_address());
}

/* A worker holds it, so that this process's commands do not bring it back to TCP. */
static struct connection open_echoed(void)
{
	struct connection ends = { endpoint_of(-1), NULL };

	ends.client->user = worker_fork();
	run(ends.client, dial_echo, 0);
	return ends;
}

static void echo_bulk_until_on_tcp(struct endpoint *end, size_t piece)
{
	size_t before;

	do {
		before = tcp_bytes_arrived(end->fd);
		put(end, piece);
		get(end, piece);
	} while (tcp_bytes_arrived(end->fd) - before < piece);
}

static struct connection check_drop_under_traffic(int directions)
{
	struct connection ends = moved(open_echoed());

	begin(ends.client, echo_bulk_until_on_tcp, 50000);
	drop(directions);
	finish(ends.client);
	check_stays_on_tcp(ends, 0);
	return ends;
}

CASE(rdma_is_dropped_and_comes_back)
{
	struct connection ends = check_drop_under_traffic(BOTH_WAYS);

	mend();
	moved(ends);
}

CASE(outgoing_rdma_is_dropped)
{
	check_drop_under_traffic(OUTGOING);
}

CASE(incoming_rdma_is_dropped)
{
	check_drop_under_traffic(INCOMING);
}

CASE(the_last_bytes_are_sent_while_rdma_is_dropped)
{
	struct connection ends = moved(open_echoed());

	drop(BOTH_WAYS);
	run(ends.client, put, 50000);
	run(ends.client, end_writing, 0);
	run(ends.client, get_until_end, 0);
	OK(in_flight(ends.client, ends.client));
}

CASE(rdma_is_dropped_from_the_start)
{
	drop(BOTH_WAYS);
	/* A connect is over as soon as the kernel's is, however short the program's time-out. */
	for (int i = 0; i < 8; i++) {
		int fd = start_dialling(echo_address());

		WAIT_UNTIL(UNSEEN(poll)(&(struct pollfd){ fd, POLLOUT, 0 }, 1, 0));
		CHECK_EQ(poll_one(fd, POLLOUT, 0), POLLOUT);
		CHECK(!pending_error(fd) && !close(fd));
	}
	check_stays_on_tcp(open_echoed(), MOVE_AGAIN_MS);
}
