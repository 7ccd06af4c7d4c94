/* A program that waits notices neither the move nor the return. */
#include "support/transport.h"

/* Any use by another process brings a connection back to TCP. */
static void force_return(struct connection ends)
{
	OK(reap(IN_CHILD(put(ends.client, MESSAGE))));
	run(ends.server, get, MESSAGE);
}

static bool sends_by_rdma(struct connection ends)
{
	size_t before = tcp_bytes_written(ends.client->fd);

	/* The server's calls count too, so it takes the messages one by one. */
	for (int i = 0; i < 10; i++) {
		put(ends.client, MESSAGE);
		run(ends.server, get, MESSAGE);
	}
	return tcp_bytes_written(ends.client->fd) == before;
}

static void check_wakes(struct connection ends, struct task *waiter)
{
	CHECK(!waiter->done);
	run(ends.server, put, 1);
	CHECK(task_finish(waiter) > 0);
	get(ends.client, 1);
}

/* One thread only waits for input, while another sends. */
static void check_idle_reader(long (*wait)(int fd), bool waits_on_a_set)
{
	struct connection ends = open_connection();
	int fd = waits_on_a_set ? set_of(ends.client->fd, EPOLLIN) : ends.client->fd;
	struct task *waiter = task_block(wait, fd);

	WAIT_UNTIL(sends_by_rdma(ends) == on_rdma);
	check_wakes(ends, waiter);
	moved(ends);
	waiter = task_block(wait, fd);
	force_return(ends);
	check_wakes(ends, waiter);
}

static long peek_at_byte(int fd)
{
	return recv(fd, &(char){ 0 }, 1, MSG_PEEK);
}

CASE(an_idle_reader_in_recv)
{
	check_idle_reader(peek_at_byte, false);
}

CASE(an_idle_reader_in_poll)
{
	check_idle_reader(poll_for_input, false);
}

CASE(an_idle_reader_in_select)
{
	check_idle_reader(select_for_input, false);
}

CASE(an_idle_reader_in_epoll_wait)
{
	check_idle_reader(wait_on_set, true);
}

/* An echo that never blocks on its socket. Each loop has its own way to wait. */
struct loop {
	int fd, set;
	uint32_t mode;
};

typedef void waiter(const struct loop *loop, short event);

static void echo_in_loop(struct loop loop, waiter *wait)
{
	char bytes[1 << 14];
	ssize_t got, sent;

	set_nonblocking(loop.fd);
	while ((got = read(loop.fd, bytes, sizeof(bytes)))) {
		if (got < 0) {
			CHECK_EQ(errno, EAGAIN);
			wait(&loop, POLLIN);
		}
		for (ssize_t done = 0; done < got; done += sent > 0 ? sent : 0) {
			if ((sent = write(loop.fd, bytes + done, got - done)) < 0) {
				CHECK_EQ(errno, EAGAIN);
				wait(&loop, POLLOUT);
			}
		}
	}
}

static void by_poll(const struct loop *loop, short event)
{
	CHECK_EQ(poll(&(struct pollfd){ loop->fd, event, 0 }, 1, -1), 1);
}

static void by_select(const struct loop *loop, short event)
{
	fd_set set;

	FD_ZERO(&set);
	FD_SET(loop->fd, &set);
	CHECK_EQ(select(loop->fd + 1, event == POLLIN ? &set : NULL, event == POLLOUT ? &set : NULL,
			NULL, NULL), 1);
}

static void by_epoll(const struct loop *loop, short event)
{
	struct epoll_event wanted = { event | loop->mode, { .fd = loop->fd } }, seen[2];

	/* An edge-triggered member is added once, for both directions, and never touched again. */
	if (loop->mode != EPOLLET)
		OK(epoll_ctl(loop->set, EPOLL_CTL_MOD, loop->fd, &wanted));
	CHECK_EQ(epoll_wait(loop->set, seen, COUNT(seen), -1), 1);
	CHECK_EQ(seen[0].data.fd, loop->fd);
}

static void serve(int listener, waiter *wait, uint32_t mode)
{
	struct loop loop = { take(listener), -1, mode };

	if (wait == by_epoll)
		loop.set = set_of(loop.fd, EPOLLIN | EPOLLOUT | mode);
	echo_in_loop(loop, wait);
}

static void check_loop(waiter *wait, uint32_t mode)
{
	int listener = open_listener();
	pid_t server = IN_CHILD(serve(listener, wait, mode));
	struct connection ends = { endpoint_of(dial(local_name(listener))), NULL };
	struct endpoint *client = ends.client;

	/* The echo runs out of room on RDMA, and then again with the return in between. */
	for (int returns = 0; returns < 2; returns++) {
		moved(ends);
		do
			put_until_full(client, 0);
		while (poll_one(client->fd, POLLOUT, QUIET_MS) && in_flight(client, client) < 4 << 20);
		if (returns)
			OK(reap(IN_CHILD(get(client, 1))));
		get(client, in_flight(client, client));
	}
	round_trips(ends, 10);
	OK(close(client->fd));
	OK(reap(server));
}

CASE(a_loop_on_poll)
{
	check_loop(by_poll, 0);
}

CASE(a_loop_on_select)
{
	check_loop(by_select, 0);
}

CASE(a_loop_on_level_triggered_epoll)
{
	check_loop(by_epoll, 0);
}

CASE(a_loop_on_edge_triggered_epoll)
{
	check_loop(by_epoll, EPOLLET);
}

CASE(a_loop_on_one_shot_epoll)
{
	check_loop(by_epoll, EPOLLONESHOT);
}

static int events_within(int set, int ms)
{
	return epoll_wait(set, &(struct epoll_event){ 0 }, 1, ms);
}

CASE(a_spent_one_shot_stays_silent)
{
	struct connection ends = open_connection();
	int fd = ends.client->fd, set = set_of(fd, EPOLLIN | EPOLLONESHOT);
	struct epoll_event again = { EPOLLIN | EPOLLONESHOT, { .fd = fd } };

	/* It is spent when the connection is busy and has yet to move. */
	OK(events_within(set, 0));
	round_trips(ends, 60);
	OK(epoll_ctl(set, EPOLL_CTL_MOD, fd, &again));
	run(ends.server, put, 1);
	CHECK_EQ(events_within(set, PATIENCE_MS), 1);
	get(ends.client, 1);
	moved(ends);
	run(ends.server, put, 1);
	CHECK(becomes(fd, POLLIN));
	OK(events_within(set, QUIET_MS));

	OK(epoll_ctl(set, EPOLL_CTL_MOD, fd, &again));
	CHECK_EQ(events_within(set, PATIENCE_MS), 1);
	force_return(ends);
	CHECK(becomes(fd, POLLIN));
	OK(events_within(set, QUIET_MS));
	OK(epoll_ctl(set, EPOLL_CTL_MOD, fd, &again));
	CHECK_EQ(events_within(set, PATIENCE_MS), 1);
	get(ends.client, 1);
}

CASE(what_the_preloads_say_to_each_other_is_not_input)
{
	struct connection ends = open_connection();
	int fd = ends.client->fd, set = set_of(fd, EPOLLIN);
	struct task *waiters[] = { task_block(poll_for_input, fd), task_block(wait_on_set, set) };

	WAIT_UNTIL(sends_by_rdma(ends) == on_rdma);
	/* This time the other end leaves. */
	run(ends.server, pass_to_child, 0);
	put(ends.client, MESSAGE);
	run(ends.server, get, MESSAGE);
	CHECK(stays_unreadable(fd) && !waiters[0]->done && !waiters[1]->done);
	run(ends.server, put, 1);
	CHECK(task_finish(waiters[0]) == POLLIN && task_finish(waiters[1]) == EPOLLIN);
	get(ends.client, 1);
}

/* As smol does, whose system calls are inline. */
static void by_unseen_epoll(const struct loop *loop, short event)
{
	struct epoll_event wanted = { event | EPOLLONESHOT, { 0 } };

	OK(UNSEEN(epoll_ctl)(loop->set, EPOLL_CTL_MOD, loop->fd, &wanted));
	CHECK_EQ(UNSEEN(epoll_wait)(loop->set, &wanted, 1, -1), 1);
}

static void serve_unseen(int listener)
{
	struct loop loop = { listener, UNSEEN(epoll_create1)(0), 0 };

	OK(UNSEEN(epoll_ctl)(loop.set, EPOLL_CTL_ADD, loop.fd, &(struct epoll_event){ 0 }));
	by_unseen_epoll(&loop, POLLIN);
	loop.fd = accept(listener, NULL, NULL);
	OK(UNSEEN(epoll_ctl)(loop.set, EPOLL_CTL_ADD, loop.fd, &(struct epoll_event){ 0 }));
	echo_in_loop(loop, by_unseen_epoll);
}

CASE(a_loop_that_bypasses_libc_works_on_tcp)
{
	int listener = open_listener();
	pid_t server = IN_CHILD(serve_unseen(listener));
	struct connection ends = { endpoint_of(dial(local_name(listener))), NULL };

	check_stays_on_tcp(ends, 2 * MOVE_MS);
	CHECK(is_echoed(ends.client->fd));
	OK(reap(server));
}

CASE(a_set_that_is_itself_polled_reports_input)
{
	struct connection ends = open_connection();
	int set = set_of(ends.client->fd, EPOLLIN);

	moved(ends);

	struct task *waiters[] = { task_block(poll_for_input, set),
				   task_block(wait_on_set, set_of(set, EPOLLIN)) };

	run(ends.server, put, 1);
	CHECK(task_finish(waiters[0]) == POLLIN && task_finish(waiters[1]) == EPOLLIN);
	get(ends.client, 1);
}

CASE(each_of_many_sets_reports_input)
{
	struct connection ends = moved(open_connection());
	struct task *waiters[4];

	for (int i = 0; i < COUNT(waiters); i++)
		waiters[i] = task_block(wait_on_set, set_of(ends.client->fd, EPOLLIN));
	run(ends.server, put, 1);
	for (int i = 0; i < COUNT(waiters); i++)
		CHECK_EQ(task_finish(waiters[i]), EPOLLIN);
	get(ends.client, 1);
}

CASE(a_child_waits_in_its_parents_set)
{
	struct connection ends = open_connection();
	int set = set_of(ends.client->fd, EPOLLIN);

	moved(ends);
	run(ends.server, put, MESSAGE);
	OK(reap(IN_CHILD(CHECK_EQ(wait_on_set(set), EPOLLIN); get(ends.client, MESSAGE))));
	OK(events_within(set, QUIET_MS));
}

CASE(a_low_water_mark_holds_back_poll)
{
	struct connection ends = moved(open_connection());

	run(ends.server, put, 10);
	OK(set_option(ends.client->fd, SOL_SOCKET, SO_RCVLOWAT, 100));
	OK(poll_one(ends.client->fd, POLLIN, 300));
	run(ends.server, put, 90);
	CHECK(becomes(ends.client->fd, POLLIN));
	get(ends.client, 100);
}

CASE(a_blocked_receive_outlives_close_and_ends_with_shutdown)
{
	struct connection ends = moved(open_connection());
	int fd = ends.client->fd, copy = dup(fd);
	struct task *reader = task_block(receive_byte, copy);

	OK(close(copy));
	run(ends.server, put, 1);
	CHECK_EQ(task_finish(reader), 1);
	ends.client->received++;

	moved(ends);
	reader = task_block(receive_byte, fd);
	OK(shutdown(fd, SHUT_RD));
	OK(task_finish(reader));
}

CASE(a_blocked_receive_outlives_the_last_close_and_leaves_the_number_alone)
{
	for (int has_moved = 0; has_moved < 2; has_moved++) {
		struct connection ends = has_moved ? moved(open_connection()) : open_connection();
		struct task *reader = task_block(receive_byte, ends.client->fd);

		OK(close(ends.client->fd));
		CHECK_EQ(open("/dev/null", O_RDONLY), ends.client->fd);
		run(ends.server, put, 1);
		CHECK_EQ(task_finish(reader), 1);
		run(ends.server, get_until_end, 0);
	}
}
