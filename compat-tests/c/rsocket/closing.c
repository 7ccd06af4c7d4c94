/* The last bytes of a process that leaves: a kernel would send them for it, but an adapter stops. */
#include "tasks.h"

static int tally[2];

/* Leaves as much unread as the connection holds, and says how much through a pipe. */
static void fill_and_report(int fd)
{
	size_t total = fill(fd);

	CHECK_EQ(write(tally[1], &total, sizeof(total)), sizeof(total));
}

static void check_last_bytes_arrive(void (*sender)(int fd))
{
	size_t total;

	OK(pipe(tally));

	struct peer peer = peer_fork(sender);
	int fd = peer_accept(peer);

	OK(close(tally[1]));
	CHECK_EQ(read(tally[0], &total, sizeof(total)), sizeof(total));
	/* The reader comes late, but a sender that waits for it is not left waiting. */
	poll_one(fd, POLLRDHUP, 300);
	CHECK(receives_pattern(fd, total));
	OK(next_receive(fd));
	peer_await_exit(peer);
}

static void close_then_exit(int fd)
{
	fill_and_report(fd);
	OK(rclose(fd));
	exit(0);
}

CASE(a_full_connection_arrives_after_close_and_exit)
{
	check_last_bytes_arrive(close_then_exit);
}

static void close_then_exit_without_handlers(int fd)
{
	fill_and_report(fd);
	OK(rclose(fd));
	_exit(0);
}

CASE(a_full_connection_arrives_after_close_and_a_bare_exit)
{
	check_last_bytes_arrive(close_then_exit_without_handlers);
}

static void close_nonblocking_then_exit(int fd)
{
	set_nonblocking(fd);
	close_then_exit(fd);
}

CASE(a_nonblocking_sockets_data_arrives_after_close_and_exit)
{
	check_last_bytes_arrive(close_nonblocking_then_exit);
}

static void send_and_leave_at_once(int fd)
{
	size_t total = 50000;

	CHECK_EQ(write(tally[1], &total, sizeof(total)), sizeof(total));
	send_pattern(fd, total);
	OK(rclose(fd));
	_exit(0);
}

CASE(data_still_on_the_wire_arrives_after_close_and_exit)
{
	check_last_bytes_arrive(send_and_leave_at_once);
}
