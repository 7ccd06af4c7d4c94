/*
 * The other process dies or stalls. The kernel ends a dead process's streams in order; an RDMA
 * peer cannot, so either the end of the stream or a reset is right.
 */
#include "tasks.h"

static long outcome_of_death(long (*call)(int fd))
{
	struct peer peer = peer_fork(NULL);
	struct task *waiter = task_block(call, peer_accept(peer));

	peer_kill(peer);
	return task_finish(waiter);
}

CASE(death_wakes_a_receive)
{
	long result = outcome_of_death(receive_byte);

	CHECK(result == 0 || (result == -1 && errno == ECONNRESET));
}

CASE(death_wakes_a_send)
{
	CHECK_EQ(outcome_of_death(send_until_error), -1);
	CHECK(errno == ECONNRESET || errno == EPIPE);
}

CASE(death_wakes_poll)
{
	long events = outcome_of_death(poll_for_input);

	CHECK(events > 0 && events & POLLIN);
}

CASE(death_wakes_select)
{
	CHECK_EQ(outcome_of_death(select_for_input), 1);
}

static long wait_for_hangup_in_a_set(int fd)
{
	int set = net.epoll_create1(0);

	OK(net.epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLRDHUP }));
	return wait_on_set(set);
}

CASE(death_wakes_epoll)
{
	long events = outcome_of_death(wait_for_hangup_in_a_set);

	CHECK(events > 0 && events & EPOLLRDHUP);
}

CASE(death_shows_to_a_reader_that_never_sleeps)
{
	struct peer peer = peer_fork(NULL);
	int fd = peer_accept(peer);
	long result;

	set_nonblocking(fd);
	peer_kill(peer);
	WAIT_UNTIL((result = receive_byte(fd)) != -1 || errno != EAGAIN);
	CHECK(result == 0 || (result == -1 && errno == ECONNRESET));
}

static void say_farewell(int fd)
{
	send_text(fd, "!");
}

CASE(data_that_arrived_outlives_its_sender)
{
	struct peer peer = peer_fork(say_farewell);
	int fd = peer_accept(peer);

	CHECK(becomes(fd, POLLIN));
	peer_kill(peer);
	CHECK(becomes(fd, POLLRDHUP));
	CHECK(receives(fd, "!") && is_cut_off(fd));
	OK(net.close(fd));
}

CASE(death_leaves_other_connections_alone)
{
	struct peer peer = peer_fork(NULL);
	int doomed = peer_accept(peer);
	struct pair pair = open_pair();

	peer_kill(peer);
	CHECK(is_cut_off(doomed));
	CHECK(talks(pair.client, pair.server));
}

CASE(close_returns_after_the_peer_died_with_data_unread)
{
	struct peer peer = peer_fork(NULL);
	int fd = peer_accept(peer);

	fill(fd);
	peer_kill(peer);
	OK(task_finish(task_start(close_socket, fd)));
}

CASE(close_returns_while_the_peer_is_stopped)
{
	struct peer peer = peer_fork(NULL);
	int fd = peer_accept(peer);

	OK(kill(peer.pid, SIGSTOP));
	fill(fd);
	OK(task_finish(task_start(close_socket, fd)));
	peer_kill(peer);
}

static void send_close_and_exit(int fd)
{
	send_pattern(fd, PATTERN_SPAN);
	OK(net.close(fd));
	exit(0);
}

CASE(data_arrives_when_the_sender_exits_straight_after_close)
{
	struct peer peer = peer_fork(send_close_and_exit);
	int fd = peer_accept(peer);

	CHECK(receives_pattern(fd, PATTERN_SPAN));
	OK(next_receive(fd));
	peer_await_exit(peer);
}
