/* shutdown(2), close(2), resets and SIGPIPE. */
#include "tasks.h"

static volatile sig_atomic_t broken_pipes;

static void count_broken_pipe(int number)
{
	broken_pipes += number == SIGPIPE;
}

CASE(the_end_follows_the_data_and_repeats)
{
	struct pair pair = open_pair();

	send_text(pair.client, "last words");
	OK(net.close(pair.client));
	CHECK(becomes(pair.server, POLLRDHUP));
	CHECK(receives(pair.server, "last words"));
	OK(next_receive(pair.server));
	OK(next_receive(pair.server));
	OK(pending_error(pair.server));
}

CASE(a_half_closed_connection_carries_the_answer)
{
	struct pair pair = open_pair();

	send_text(pair.client, "request");
	OK(net.shutdown(pair.client, SHUT_WR));
	CHECK(receives(pair.server, "request"));
	OK(next_receive(pair.server));

	struct task *writer = task_start(send_span, pair.server);

	CHECK(receives_pattern(pair.client, PATTERN_SPAN));
	CHECK_EQ(task_finish(writer), PATTERN_SPAN);
	OK(net.close(pair.server));
	OK(next_receive(pair.client));
}

CASE(both_ends_may_half_close_with_data_unread)
{
	struct pair pair = open_pair();

	send_text(pair.client, "ping");
	send_text(pair.server, "pong");
	OK(net.shutdown(pair.client, SHUT_WR));
	OK(net.shutdown(pair.server, SHUT_WR));
	CHECK(becomes(pair.client, POLLHUP) && becomes(pair.server, POLLHUP));
	CHECK(receives(pair.server, "ping") && receives(pair.client, "pong"));
	OK(next_receive(pair.client));
	OK(next_receive(pair.server));
}

CASE(shutdown_may_be_repeated)
{
	struct pair pair = open_pair();

	OK(net.shutdown(pair.client, SHUT_WR));
	OK(net.shutdown(pair.client, SHUT_WR));
	OK(next_receive(pair.server));
	send_text(pair.server, "still open");
	CHECK(receives(pair.client, "still open"));
}

CASE(sending_after_shutdown_raises_sigpipe)
{
	int fd = open_pair().client;
	struct iovec vector = { "x", 1 };

	signal(SIGPIPE, count_broken_pipe);
	OK(net.shutdown(fd, SHUT_WR));
	CHECK_ERRNO(net.send(fd, "x", 1, 0), EPIPE);
	CHECK_ERRNO(net.write(fd, "x", 1), EPIPE);
	CHECK_ERRNO(net.writev(fd, &vector, 1), EPIPE);
	CHECK_ERRNO(net.sendmsg(fd, &(struct msghdr){ .msg_iov = &vector, .msg_iovlen = 1 }, 0), EPIPE);
	CHECK_EQ(broken_pipes, 4);
}

CASE(nosignal_holds_back_sigpipe)
{
	int fd = open_pair().client;
	struct msghdr message = { .msg_iov = &(struct iovec){ "x", 1 }, .msg_iovlen = 1 };

	signal(SIGPIPE, count_broken_pipe);
	OK(net.shutdown(fd, SHUT_WR));
	CHECK_ERRNO(net.send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
	CHECK_ERRNO(net.sendto(fd, "x", 1, MSG_NOSIGNAL, NULL, 0), EPIPE);
	CHECK_ERRNO(net.sendmsg(fd, &message, MSG_NOSIGNAL), EPIPE);
	OK(broken_pipes);
}

static long write_with_sigpipe_blocked(int fd)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGPIPE);
	OK(pthread_sigmask(SIG_BLOCK, &signals, NULL));
	CHECK_ERRNO(net.write(fd, "x", 1), EPIPE);
	return sigtimedwait(&signals, NULL, &(struct timespec){ 0 });
}

CASE(sigpipe_goes_to_the_thread_that_wrote)
{
	CHECK_EQ(task_finish(task_start(write_with_sigpipe_blocked, tcp_socket())), SIGPIPE);
}

CASE(shutting_down_reads_keeps_queued_data_and_sending)
{
	struct pair pair = open_pair();

	deliver(pair.client, pair.server, "queued");
	OK(net.shutdown(pair.server, SHUT_RD));
	CHECK(receives(pair.server, "queued"));
	OK(next_receive(pair.server));
	CHECK(stays_unreadable(pair.client));
	send_text(pair.server, "out");
	CHECK(receives(pair.client, "out"));
}

CASE(shutting_down_both_ways_ends_the_stream)
{
	struct pair pair = open_pair();

	send_text(pair.client, "bye");
	OK(net.shutdown(pair.client, SHUT_RDWR));
	OK(next_receive(pair.client));
	CHECK_ERRNO(net.send(pair.client, "x", 1, MSG_NOSIGNAL), EPIPE);
	CHECK(receives(pair.server, "bye"));
	OK(next_receive(pair.server));
}

CASE(sending_to_a_closed_peer_ends_in_epipe)
{
	struct pair pair = open_pair();

	OK(net.close(pair.server));
	OK(next_receive(pair.client));
	WAIT_UNTIL(net.send(pair.client, "x", 1, MSG_NOSIGNAL) == -1);
	CHECK_EQ(errno, EPIPE);
	OK(next_receive(pair.client));
}

CASE(shutdown_does_not_wait_for_the_reader)
{
	struct pair pair = open_pair();
	size_t total = fill(pair.client);

	OK(net.shutdown(pair.client, SHUT_WR));
	CHECK(receives_pattern(pair.server, total));
	OK(next_receive(pair.server));
}

CASE(close_does_not_wait_for_the_reader)
{
	struct pair pair = open_pair();
	size_t total = fill(pair.client);

	OK(task_finish(task_start(close_socket, pair.client)));
	CHECK(receives_pattern(pair.server, total));
	OK(next_receive(pair.server));
}

static long close_lingering(int fd, int seconds)
{
	struct linger linger = { 1, seconds };

	OK(net.setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger)));
	return net.close(fd);
}

static long close_patiently(int fd)
{
	return close_lingering(fd, 600);
}

CASE(a_lingering_close_returns_once_the_data_is_taken)
{
	struct pair pair = open_pair();
	size_t total = fill(pair.client);
	struct task *closer = task_start(close_patiently, pair.client);

	CHECK(receives_pattern(pair.server, total));
	OK(next_receive(pair.server));
	OK(task_finish(closer));
}

static long close_within_a_second(int fd)
{
	return close_lingering(fd, 1);
}

CASE(a_lingering_close_gives_up_in_time)
{
	int fd = open_pair().client;

	fill(fd);
	OK(task_finish(task_start(close_within_a_second, fd)));
}

CASE(a_reset_is_reported_once_to_a_reader)
{
	struct pair pair = open_pair();

	abort_connection(pair.client);
	CHECK_ERRNO(next_receive(pair.server), ECONNRESET);
	OK(next_receive(pair.server));
	CHECK_ERRNO(net.send(pair.server, "x", 1, MSG_NOSIGNAL), EPIPE);
}

CASE(a_reset_is_reported_once_to_a_writer)
{
	struct pair pair = open_pair();

	signal(SIGPIPE, count_broken_pipe);
	abort_connection(pair.server);
	CHECK(becomes(pair.client, POLLERR));
	CHECK_ERRNO(net.write(pair.client, "x", 1), ECONNRESET);
	OK(broken_pipes);
	CHECK_ERRNO(net.write(pair.client, "x", 1), EPIPE);
	CHECK_EQ(broken_pipes, 1);
}

CASE(so_error_takes_a_reset)
{
	struct pair pair = open_pair();

	abort_connection(pair.client);
	CHECK(becomes(pair.server, POLLERR));
	CHECK_EQ(pending_error(pair.server), ECONNRESET);
	OK(pending_error(pair.server));
	OK(next_receive(pair.server));
	CHECK_ERRNO(net.shutdown(pair.server, SHUT_WR), ENOTCONN);
}

CASE(data_that_arrived_before_a_reset_is_read_first)
{
	struct pair pair = open_pair();

	deliver(pair.client, pair.server, "before");
	abort_connection(pair.client);
	CHECK(becomes(pair.server, POLLERR));
	CHECK(receives(pair.server, "before"));
	CHECK_ERRNO(next_receive(pair.server), ECONNRESET);
}

CASE(a_reset_reaches_an_end_that_has_shut_down_its_writes)
{
	struct pair pair = open_pair();

	OK(net.shutdown(pair.client, SHUT_WR));
	OK(next_receive(pair.server));
	abort_connection(pair.server);
	CHECK_ERRNO(next_receive(pair.client), ECONNRESET);
}

CASE(data_after_shutting_down_both_ways_resets)
{
	struct pair pair = open_pair();

	OK(net.shutdown(pair.client, SHUT_RDWR));
	OK(next_receive(pair.server));
	send_text(pair.server, "late");
	CHECK(becomes(pair.client, POLLERR) && becomes(pair.server, POLLERR));
	CHECK_ERRNO(next_receive(pair.client), ECONNRESET);
	CHECK_EQ(pending_error(pair.server), EPIPE);
}

CASE(closing_with_data_unread_resets)
{
	struct pair pair = open_pair();

	deliver(pair.client, pair.server, "unread");
	OK(net.close(pair.server));
	CHECK_ERRNO(next_receive(pair.client), ECONNRESET);
}

CASE(both_ends_may_close_while_full)
{
	struct pair pair = open_pair();

	fill(pair.client);
	fill(pair.server);
	OK(net.close(pair.client));
	OK(net.close(pair.server));
	pair = pair_of(pair.listener, tcp_socket());
	CHECK(talks(pair.client, pair.server));
}
