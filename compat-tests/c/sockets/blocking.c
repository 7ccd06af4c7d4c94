/* Blocked calls: other threads, signals, cancellation and time-outs. */
#include "tasks.h"

static long outcome_of_shutdown(long (*call)(int fd), int fd, int how)
{
	struct task *waiter = task_block(call, fd);

	OK(net.shutdown(fd, how));
	return task_finish(waiter);
}

CASE(shutdown_wakes_a_receive)
{
	OK(outcome_of_shutdown(receive_byte, open_pair().client, SHUT_RD));
	OK(outcome_of_shutdown(receive_byte, open_pair().server, SHUT_RDWR));
}

CASE(shutdown_wakes_a_send)
{
	CHECK_ERRNO(outcome_of_shutdown(send_until_error, open_pair().client, SHUT_WR), EPIPE);
}

CASE(shutdown_wakes_accept)
{
	CHECK_ERRNO(outcome_of_shutdown(accept_one, open_listener(), SHUT_RDWR), EINVAL);
}

CASE(shutdown_wakes_poll)
{
	CHECK_EQ(outcome_of_shutdown(poll_for_input, open_pair().client, SHUT_RD), POLLIN);
	CHECK_EQ(outcome_of_shutdown(poll_for_input, open_listener(), SHUT_RDWR), POLLHUP);
}

CASE(the_end_of_the_stream_wakes_every_waiter)
{
	struct pair pair = open_pair();
	struct task *readers[] = { task_block(receive_byte, pair.server),
				   task_block(receive_byte, pair.server) };
	struct task *poller = task_block(poll_for_input, pair.server);
	struct task *selecter = task_block(select_for_input, pair.server);

	OK(net.close(pair.client));
	CHECK(!task_finish(readers[0]) && !task_finish(readers[1]));
	CHECK_EQ(task_finish(poller), POLLIN);
	CHECK_EQ(task_finish(selecter), 1);
}

CASE(a_reset_wakes_a_receive)
{
	struct pair pair = open_pair();
	struct task *reader = task_block(receive_byte, pair.server);

	abort_connection(pair.client);
	CHECK_ERRNO(task_finish(reader), ECONNRESET);
}

CASE(the_peers_close_wakes_a_send)
{
	struct pair pair = open_pair();
	struct task *writer = task_block(send_until_error, pair.client);

	OK(net.close(pair.server));
	CHECK(task_finish(writer) == -1 && (errno == ECONNRESET || errno == EPIPE));
}

CASE(each_blocked_receive_gets_its_own_byte)
{
	struct pair pair = open_pair();
	struct task *readers[3];

	for (int i = 0; i < COUNT(readers); i++)
		readers[i] = task_block(receive_byte, pair.server);
	send_text(pair.client, "abc");
	for (int i = 0; i < COUNT(readers); i++)
		CHECK_EQ(task_finish(readers[i]), 1);
	CHECK(stays_unreadable(pair.server));
}

CASE(each_blocked_accept_gets_its_own_connection)
{
	int listener = open_listener();
	struct task *tasks[] = { task_block(accept_one, listener), task_block(accept_one, listener) };

	dial(local_name(listener));
	dial(local_name(listener));
	CHECK(!same_address(peer_name(task_finish(tasks[0])), peer_name(task_finish(tasks[1]))));
}

CASE(a_blocked_receive_holds_up_no_other_call)
{
	struct pair pair = open_pair();
	struct task *reader = task_block(receive_byte, pair.server);
	char byte;

	CHECK_ERRNO(net.recv(pair.server, &byte, 1, MSG_DONTWAIT), EAGAIN);
	CHECK_EQ(poll_one(pair.server, POLL_ALL, 0), POLLOUT);
	OK(set_option(pair.server, IPPROTO_TCP, TCP_NODELAY, 1));
	send_text(pair.server, "out");
	CHECK(receives(pair.client, "out"));
	send_text(pair.client, "x");
	CHECK_EQ(task_finish(reader), 1);
}

CASE(a_blocked_send_holds_up_no_other_call)
{
	struct pair pair = open_pair();

	task_block(send_until_error, pair.client);
	WAIT_UNTIL(net.send(pair.client, pattern(0), PATTERN_SPAN, MSG_DONTWAIT) == -1);
	CHECK_EQ(errno, EAGAIN);
	send_text(pair.server, "in");
	CHECK(receives(pair.client, "in"));
}

static long receive_span(int fd)
{
	return receives_pattern(fd, PATTERN_SPAN);
}

CASE(four_threads_run_both_directions_at_once)
{
	struct pair pair = open_pair();
	struct task *tasks[] = { task_start(send_span, pair.client),
				 task_start(send_span, pair.server),
				 task_start(receive_span, pair.client),
				 task_start(receive_span, pair.server) };

	for (int i = 0; i < COUNT(tasks); i++)
		CHECK_EQ(task_finish(tasks[i]), i < 2 ? PATTERN_SPAN : true);
}

CASE(close_returns_while_another_thread_receives)
{
	struct pair pair = open_pair();
	struct task *reader = task_block(receive_byte, pair.server);

	OK(net.close(pair.server));
	OK(net.close(pair.client));
	/* close(2) leaves open whether the receive goes on or fails. */
	CHECK(task_finish(reader) <= 0);
}

CASE(a_signal_interrupts_receive_and_accept)
{
	struct pair pair = open_pair();

	CHECK_ERRNO(task_interrupt(task_block(receive_byte, pair.server), 0), EINTR);
	CHECK_ERRNO(task_interrupt(task_block(accept_one, pair.listener), 0), EINTR);
	CHECK(talks(pair.client, pair.server));
}

CASE(a_signal_interrupts_a_send)
{
	CHECK_ERRNO(task_interrupt(task_block(send_until_error, open_pair().client), 0), EINTR);
}

static long send_until_short(int fd)
{
	long total = 0, sent;

	do {
		sent = net.send(fd, pattern(total), PATTERN_SPAN, 0);
		total += sent > 0 ? sent : 0;
	} while (sent == PATTERN_SPAN);
	OK(net.shutdown(fd, SHUT_WR));
	return total;
}

CASE(an_interrupted_send_counts_what_it_took)
{
	struct pair pair = open_pair();
	long total = task_interrupt(task_block(send_until_short, pair.client), 0);

	CHECK(receives_pattern(pair.server, total));
	OK(next_receive(pair.server));
}

CASE(sa_restart_resumes_receive_and_accept)
{
	struct pair pair = open_pair();
	struct task *reader = task_block(receive_byte, pair.server);
	struct task *acceptor = task_block(accept_one, pair.listener);

	task_restart(reader);
	task_restart(acceptor);
	send_text(pair.client, "x");
	dial(local_name(pair.listener));
	CHECK_EQ(task_finish(reader), 1);
	CHECK(task_finish(acceptor) >= 0);
}

CASE(sa_restart_does_not_resume_a_call_with_a_timeout)
{
	int fd = open_pair().server;

	set_timeout(fd, SO_RCVTIMEO, 600000);
	CHECK_ERRNO(task_interrupt(task_block(receive_byte, fd), SA_RESTART), EINTR);
}

CASE(sa_restart_does_not_resume_poll_or_select)
{
	int fd = open_pair().server;

	CHECK_ERRNO(task_interrupt(task_block(poll_for_input, fd), SA_RESTART), EINTR);
	CHECK_ERRNO(task_interrupt(task_block(select_for_input, fd), SA_RESTART), EINTR);
}

CASE(no_hidden_thread_takes_the_programs_signals)
{
	struct pair pair = open_pair();
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	OK(pthread_sigmask(SIG_BLOCK, &signals, NULL));
	OK(kill(getpid(), SIGTERM));
	CHECK(talks(pair.client, pair.server));
	CHECK_EQ(sigtimedwait(&signals, NULL, &(struct timespec){ 0 }), SIGTERM);
}

CASE(a_cancelled_reader_leaves_the_socket_usable)
{
	long (*calls[])(int) = { receive_byte, poll_for_input, select_for_input };
	struct pair pair = open_pair();

	for (int i = 0; i < COUNT(calls); i++) {
		task_cancel(task_block(calls[i], pair.server));
		CHECK(talks(pair.client, pair.server));
	}
	OK(net.close(pair.server));
	OK(next_receive(pair.client));
}

CASE(a_cancelled_receive_does_not_strand_another)
{
	struct pair pair = open_pair();
	struct task *first = task_block(receive_byte, pair.server);
	struct task *second = task_block(receive_byte, pair.server);

	task_cancel(first);
	send_text(pair.client, "x");
	CHECK_EQ(task_finish(second), 1);
}

CASE(a_cancelled_send_leaves_the_socket_usable)
{
	struct pair pair = open_pair();
	static char sink[PATTERN_SPAN];
	long got;

	task_cancel(task_block(send_until_error, pair.client));
	OK(net.shutdown(pair.client, SHUT_WR));
	while ((got = net.recv(pair.server, sink, sizeof(sink), 0)))
		CHECK(got > 0);
}

CASE(a_cancelled_accept_leaves_the_listener_usable)
{
	int listener = open_listener();
	union address address = local_name(listener);

	task_cancel(task_block(accept_one, listener));
	pair_of(listener, tcp_socket());
	OK(net.close(listener));
	CHECK_ERRNO(connect_to(tcp_socket(), address), ECONNREFUSED);
}

CASE(rcvtimeo_limits_a_receive)
{
	struct pair pair = open_pair();

	set_timeout(pair.server, SO_RCVTIMEO, 150);
	CHECK_LASTS(150, CHECK_ERRNO(receive_byte(pair.server), EAGAIN));
	CHECK(talks(pair.client, pair.server));
}

CASE(rcvtimeo_limits_accept)
{
	int listener = open_listener();

	set_timeout(listener, SO_RCVTIMEO, 150);
	CHECK_LASTS(150, CHECK_ERRNO(accept_one(listener), EAGAIN));
}

CASE(sndtimeo_limits_a_send)
{
	int fd = open_pair().client;

	set_timeout(fd, SO_SNDTIMEO, 100);
	CHECK_LASTS(100, CHECK_ERRNO(send_until_error(fd), EAGAIN));
}

CASE(a_zero_timeout_means_none)
{
	struct pair pair = open_pair();

	set_timeout(pair.server, SO_RCVTIMEO, 1);
	set_timeout(pair.server, SO_RCVTIMEO, 0);

	struct task *reader = task_block(receive_byte, pair.server);

	CHECK(stays_unreadable(pair.server));
	send_text(pair.client, "x");
	CHECK_EQ(task_finish(reader), 1);
}
