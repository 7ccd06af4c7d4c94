/* A clean end means that every byte arrived, and only a dead connection is ended. */
#include "machine.h"
#include "said.h"
#include "support/mock.h"

enum { SENDS = 300, SIZE = 50, TOTAL = SENDS * SIZE };

static void send_a_burst(int fd)
{
	for (int i = 0; i < SENDS; i++)
		CHECK_EQ(rsend(fd, pattern(i * SIZE), SIZE, 0), SIZE);
}

/* Returns what the last receive did. */
static long read_to_the_end(int fd, size_t *total)
{
	char buffer[TOTAL];
	long got;

	for (*total = 0; (got = rrecv(fd, buffer, sizeof(buffer), 0)) > 0; *total += got)
		CHECK(!memcmp(buffer, pattern(*total), got));
	return got;
}

static void send_and_be_killed(int fd)
{
	send_a_burst(fd);
	raise(SIGKILL);
}

CASE(a_killed_sender_gives_no_clean_end)
{
	size_t total;

	CHECK_ERRNO(read_to_the_end(peer_accept(peer_fork(send_and_be_killed)), &total), ECONNRESET);
}

static void check_whole_burst_arrives(void (*sender)(int fd))
{
	struct peer peer = peer_fork(sender);
	size_t total;

	OK(read_to_the_end(peer_accept(peer), &total));
	CHECK_EQ(total, TOTAL);
	peer_await_exit(peer);
}

static void send_and_exit(int fd)
{
	send_a_burst(fd);
	exit(0);
}

CASE(an_exit_without_a_close_ends_the_stream)
{
	check_whole_burst_arrives(send_and_exit);
}

static int farewell_socket = -1;

static void __attribute__((destructor)) send_from_a_destructor(void)
{
	if (farewell_socket >= 0)
		send_a_burst(farewell_socket);
}

static void leave_it_to_the_destructor(int fd)
{
	farewell_socket = fd;
	exit(0);
}

CASE(a_destructor_may_still_send)
{
	check_whole_burst_arrives(leave_it_to_the_destructor);
}

static ssize_t write_to_rsocket(void *fd, const char *bytes, size_t length)
{
	return rwrite((intptr_t)fd, bytes, length);
}

static void leave_it_to_stdio(int fd)
{
	FILE *stream = fopencookie((void *)(intptr_t)fd, "w", (cookie_io_functions_t){ .write = write_to_rsocket });

	CHECK_EQ(fwrite(pattern(0), 1, TOTAL, stream), TOTAL);
	exit(0);
}

CASE(so_may_the_last_flush_of_a_stream)
{
	check_whole_burst_arrives(leave_it_to_stdio);
}

static long send_for_ever(int fd)
{
	for (size_t at = 0; rsend(fd, pattern(at), SIZE, 0) == SIZE; at += SIZE)
		;
	FAIL("the thread's send failed");
}

static void exit_while_a_thread_sends(int fd)
{
	task_start(send_for_ever, fd);
	CHECK_EQ(receive_byte(fd), 1);
	exit(0);
}

CASE(other_threads_see_nothing_of_an_exit)
{
	struct peer peer = peer_fork(exit_while_a_thread_sends);
	int fd = peer_accept(peer);
	size_t total;

	CHECK(becomes(fd, POLLIN));
	send_text(fd, "!");
	OK(read_to_the_end(fd, &total));
	peer_await_exit(peer);
}

CASE(the_reader_hears_of_a_gap_even_after_another_call_has)
{
	struct peer peer = peer_fork(NULL);
	int fd = peer_accept(peer);
	char byte;

	peer_kill(peer);
	CHECK(becomes(fd, POLLERR));
	CHECK_ERRNO(rsend(fd, "x", 1, MSG_NOSIGNAL), ECONNRESET);
	CHECK_ERRNO(rrecv(fd, &byte, 1, MSG_PEEK), ECONNRESET);
	CHECK_ERRNO(rrecv(fd, &byte, 1, 0), ECONNRESET);
	OK(rrecv(fd, &byte, 1, 0));
}

static void send_and_shut_down(int fd)
{
	send_a_burst(fd);
	OK(rshutdown(fd, SHUT_WR));
}

CASE(a_stream_that_was_ended_stays_whole_when_its_sender_dies)
{
	struct peer peer = peer_fork(send_and_shut_down);
	int fd = peer_accept(peer);
	size_t total;

	CHECK(becomes(fd, POLLRDHUP));
	peer_kill(peer);
	CHECK_ERRNO(send_until_error(fd), EPIPE);
	OK(read_to_the_end(fd, &total));
	CHECK_EQ(total, TOTAL);
}

CASE(a_disconnect_without_an_end_is_an_error_after_the_data)
{
	int listener = open_listener();
	struct mock *mock = mock_client(listener);
	int fd = mock_join(mock, listener);

	mock_send_text(mock, "so far");
	OK(rdma_disconnect(mock->id));
	CHECK(becomes(fd, POLLERR));
	CHECK(receives(fd, "so far"));
	CHECK_ERRNO(next_receive(fd), ECONNRESET);
}

CASE(a_new_link_address_for_the_peer_ends_nothing)
{
	said_start("info");

	struct pair pair = open_pair();

	CHECK(talks(pair.client, pair.server));
	machine_run("ip neigh replace $COMPAT_SERVER_ADDR lladdr 02:00:00:00:00:01 dev $COMPAT_NETDEV");
	WAIT_UNTIL(strstr(said_text(), "has another link address"));
	CHECK(stays_unreadable(pair.client) && talks(pair.client, pair.server));
}
