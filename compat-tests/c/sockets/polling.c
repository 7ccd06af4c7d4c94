/* poll(2) and select(2). */
#include <sys/eventfd.h>

#include "tasks.h"

CASE(an_unconnected_socket_is_hung_up)
{
	CHECK_EQ(poll_one(tcp_socket(), POLL_ALL, 0), POLLOUT | POLLHUP);
}

CASE(a_listener_is_readable_while_a_connection_waits)
{
	int listener = open_listener();

	OK(poll_one(listener, POLL_ALL, 0));

	struct task *poller = task_block(poll_for_input, listener);

	dial(local_name(listener));
	CHECK_EQ(task_finish(poller), POLLIN);
	CHECK_EQ(poll_one(listener, POLL_ALL, 0), POLLIN);
	take(listener);
	OK(poll_one(listener, POLL_ALL, 0));
}

CASE(a_connection_is_readable_until_drained)
{
	struct pair pair = open_pair();

	CHECK_EQ(poll_one(pair.server, POLL_ALL, 0), POLLOUT);
	deliver(pair.client, pair.server, "ab");
	CHECK(receives(pair.server, "a"));
	CHECK_EQ(poll_one(pair.server, POLL_ALL, 0), POLLIN | POLLOUT);
	CHECK(receives(pair.server, "b"));
	CHECK_EQ(poll_one(pair.server, POLL_ALL, 0), POLLOUT);
}

CASE(only_what_was_asked_for_is_reported)
{
	struct pair pair = open_pair();
	short each[] = { 0, POLLIN, POLLOUT, POLLRDNORM, POLLWRNORM, POLLRDHUP };

	OK(net.shutdown(pair.client, SHUT_WR));
	CHECK(becomes(pair.server, POLLIN));
	for (int i = 0; i < COUNT(each); i++)
		CHECK_EQ(poll_one(pair.server, each[i], 0), each[i]);
}

CASE(polling_without_waiting_sees_data_arrive)
{
	struct pair pair = open_pair();

	send_text(pair.client, "x");
	WAIT_UNTIL(poll_one(pair.server, POLLIN, 0) == POLLIN);
}

static long poll_for_room(int fd)
{
	return poll_one(fd, POLLOUT, -1);
}

CASE(a_full_connection_becomes_writable_when_read)
{
	struct pair pair = open_pair();
	size_t total = fill(pair.client);
	struct task *poller = task_start(poll_for_room, pair.client);

	CHECK(receives_pattern(pair.server, total));
	CHECK_EQ(task_finish(poller), POLLOUT);
	CHECK_EQ(net.send(pair.client, "x", 1, MSG_DONTWAIT), 1);
}

CASE(half_closes_are_rdhup_and_both_together_hup)
{
	struct pair pair = open_pair();

	OK(net.shutdown(pair.client, SHUT_WR));
	CHECK_EQ(poll_one(pair.client, POLL_ALL, 0), POLLOUT);
	CHECK(becomes(pair.server, POLLRDHUP));
	CHECK_EQ(poll_one(pair.server, POLL_ALL, 0), POLLIN | POLLOUT | POLLRDHUP);
	OK(net.shutdown(pair.server, SHUT_WR));
	CHECK_EQ(poll_one(pair.server, POLL_ALL, 0), POLLIN | POLLOUT | POLLRDHUP | POLLHUP);
	CHECK_EQ(poll_one(pair.client, 0, PATIENCE_MS), POLLHUP);
}

CASE(the_peers_close_is_rdhup_and_not_hup)
{
	struct pair pair = open_pair();

	OK(net.close(pair.client));
	CHECK(becomes(pair.server, POLLRDHUP));
	OK(poll_one(pair.server, 0, QUIET_MS));
	CHECK_EQ(poll_one(pair.server, POLL_ALL, 0), POLLIN | POLLOUT | POLLRDHUP);
}

CASE(a_reset_is_reported_unasked)
{
	struct pair pair = open_pair();

	abort_connection(pair.client);
	CHECK(becomes(pair.server, POLLERR | POLLHUP));
	CHECK_EQ(poll_one(pair.server, 0, 0), POLLERR | POLLHUP);
	CHECK_EQ(poll_one(pair.server, POLL_ALL, 0), POLLIN | POLLOUT | POLLRDHUP | POLLERR | POLLHUP);
}

CASE(poll_judges_each_entry_alone)
{
	struct pair pair = open_pair();
	struct pollfd entries[] = {
		{ pair.client, POLLIN, -1 },
		{ pair.client, POLLOUT, -1 },
		{ -1, POLLIN, -1 },
		{ 900, POLLIN, -1 },
		{ eventfd(1, 0), POLLIN, -1 },
		{ eventfd(0, 0), POLLIN, -1 },
		{ pair.listener, POLLIN, -1 },
		{ pair.client, POLLOUT, -1 },
	};
	short expected[] = { 0, POLLOUT, 0, POLLNVAL, POLLIN, 0, 0, POLLOUT };

	CHECK_EQ(net.poll(entries, COUNT(entries), -1), 4);
	for (int i = 0; i < COUNT(entries); i++)
		CHECK_EQ(entries[i].revents, expected[i]);
}

CASE(a_closed_socket_is_invalid)
{
	int fd = tcp_socket();

	OK(net.close(fd));
	CHECK_EQ(poll_one(fd, POLLIN, -1), POLLNVAL);
	CHECK_ERRNO(select_for_input(fd), EBADF);
}

CASE(poll_checks_its_array)
{
	CHECK_ERRNO(net.poll(NULL, 1, 0), EFAULT);
	CHECK_ERRNO(net.poll(&(struct pollfd){ .fd = -1 }, INT32_MAX, 0), EINVAL);
}

static struct pollfd mixed[2];

static long poll_mixed(int timeout)
{
	return net.poll(mixed, COUNT(mixed), timeout);
}

CASE(either_kind_of_descriptor_wakes_a_mixed_poll)
{
	struct pair pair = open_pair();

	mixed[0] = (struct pollfd){ .fd = pair.server, .events = POLLIN };
	mixed[1] = (struct pollfd){ .fd = eventfd(0, 0), .events = POLLIN };

	struct task *poller = task_block(poll_mixed, INT32_MAX);

	send_text(pair.client, "x");
	CHECK(task_finish(poller) == 1 && mixed[0].revents == POLLIN && receives(pair.server, "x"));
	poller = task_block(poll_mixed, -2);
	OK(eventfd_write(mixed[1].fd, 1));
	CHECK(task_finish(poller) == 1 && mixed[1].revents == POLLIN && !mixed[0].revents);
}

CASE(a_long_timeout_runs_its_full_length)
{
	int fd = open_pair().server;

	CHECK_LASTS(1200, OK(poll_one(fd, POLLIN, 1200)));
}

static long trickle(int fd)
{
	for (;; usleep(20000))
		send_text(fd, "x");
	return 0;
}

CASE(other_events_neither_cut_nor_restart_a_timeout)
{
	struct pair pair = open_pair();
	struct task *noise = task_start(trickle, pair.client);
	long start = now_ms();

	CHECK_LASTS(250, OK(poll_one(pair.server, POLLRDHUP, 250)));
	CHECK(now_ms() - start < PATIENCE_MS / 4);
	task_cancel(noise);
}

CASE(poll_and_select_sleep_on_nothing)
{
	CHECK_LASTS(80, OK(net.poll(NULL, 0, 80)));
	CHECK_LASTS(80, OK(net.select(0, NULL, NULL, NULL, &(struct timeval){ 0, 80000 })));
}

enum { READ = 1, WRITE = 2, EXCEPT = 4, EVERY_SET = 7 };

/* Puts `fd` in the sets that `asked` names, and returns those in which it stays. */
static int selected(int fd, int asked)
{
	fd_set sets[3];
	int kept = 0;

	for (int i = 0; i < 3; i++) {
		FD_ZERO(&sets[i]);
		if (asked & 1 << i)
			FD_SET(fd, &sets[i]);
	}

	int count = net.select(fd + 1, &sets[0], &sets[1], &sets[2], &(struct timeval){ 0 });

	for (int i = 0; i < 3; i++)
		kept |= !!FD_ISSET(fd, &sets[i]) << i;
	CHECK_EQ(count, __builtin_popcount(kept));
	return kept;
}

CASE(select_counts_a_socket_once_in_each_set)
{
	struct pair pair = open_pair();

	CHECK_EQ(selected(pair.server, EVERY_SET), WRITE);
	OK(selected(pair.listener, EVERY_SET));
	deliver(pair.client, pair.server, "x");
	CHECK_EQ(selected(pair.server, EVERY_SET), READ | WRITE);
	CHECK_EQ(selected(pair.server, READ), READ);
	CHECK_EQ(selected(pair.server, WRITE), WRITE);
}

CASE(select_does_not_call_an_error_exceptional)
{
	int refused = start_dialling(deaf_address());

	CHECK(becomes(refused, POLLERR));
	CHECK_EQ(selected(refused, EVERY_SET), READ | WRITE);
	CHECK_EQ(selected(refused, WRITE), WRITE);
	OK(selected(refused, EXCEPT));
}

CASE(select_sleeps_through_a_hangup_it_cannot_report)
{
	int fd = tcp_socket();
	fd_set exceptional;

	FD_ZERO(&exceptional);
	FD_SET(fd, &exceptional);
	CHECK_LASTS(100, OK(net.select(fd + 1, NULL, NULL, &exceptional,
				       &(struct timeval){ 0, 100000 })));
}

CASE(select_mixes_descriptors_and_stops_at_nfds)
{
	struct pair pair = open_pair();
	int fds[] = { pair.server, eventfd(1, 0), pair.client, eventfd(0, 0) };
	fd_set readable;

	deliver(pair.client, pair.server, "x");
	FD_ZERO(&readable);
	for (int i = 0; i < COUNT(fds); i++)
		FD_SET(fds[i], &readable);
	FD_SET(900, &readable);
	CHECK_EQ(net.select(500, &readable, NULL, NULL, NULL), 2);
	for (int i = 0; i < COUNT(fds); i++)
		CHECK_EQ(!!FD_ISSET(fds[i], &readable), i < 2);
}

CASE(select_empties_the_sets_and_the_time_on_a_timeout)
{
	int fd = open_pair().server;
	struct timeval limit = { 0, 120000 };
	fd_set readable;

	FD_ZERO(&readable);
	FD_SET(fd, &readable);
	CHECK_LASTS(120, OK(net.select(fd + 1, &readable, NULL, NULL, &limit)));
	CHECK(!FD_ISSET(fd, &readable) && !limit.tv_sec && !limit.tv_usec);
}

CASE(select_checks_its_arguments)
{
	CHECK_ERRNO(net.select(-1, NULL, NULL, NULL, &(struct timeval){ 0 }), EINVAL);
	CHECK_ERRNO(net.select(0, NULL, NULL, NULL, &(struct timeval){ -1, 0 }), EINVAL);
}
