/* epoll(7): level, edge and one-shot reporting, fairness and waking. */
#include "support/sets.h"

CASE(level_mode_reports_until_drained)
{
	struct pair pair = open_pair();
	int set = set_of(pair.server, EPOLLIN);

	CHECK(stays_quiet(set));
	send_text(pair.client, "x");
	CHECK_EQ(next_events(set, pair.server), EPOLLIN);
	CHECK_EQ(next_events(set, pair.server), EPOLLIN);
	CHECK(receives(pair.server, "x") && stays_quiet(set));
}

CASE(what_was_ready_before_it_joined_is_reported)
{
	struct pair pair = open_pair();
	uint32_t both = EPOLLIN | EPOLLOUT;

	deliver(pair.client, pair.server, "x");
	CHECK_EQ(next_events(set_of(pair.server, both), pair.server), both);
	CHECK_EQ(next_events(set_of(pair.server, both | EPOLLET), pair.server), both);
}

CASE(what_was_drained_before_the_wait_is_not_reported)
{
	struct pair pair = open_pair();
	int level = set_of(pair.server, EPOLLIN), edge = set_of(pair.server, EPOLLIN | EPOLLET);

	CHECK(talks(pair.client, pair.server));
	CHECK(stays_quiet(level) && stays_quiet(edge));
}

CASE(waits_that_never_sleep_see_data_arrive)
{
	struct pair pair = open_pair();
	int set = set_of(pair.server, EPOLLIN);
	struct epoll_event event;

	send_text(pair.client, "x");
	WAIT_UNTIL(net.epoll_wait(set, &event, 1, 0) == 1);
}

CASE(edge_mode_reports_each_arrival_once)
{
	struct pair pair = open_pair();
	int set = set_of(pair.server, EPOLLIN | EPOLLET);

	for (int i = 0; i < 3; i++) {
		send_text(pair.client, "x");
		CHECK_EQ(next_events(set, pair.server), EPOLLIN);
		CHECK(stays_quiet(set));
	}
}

CASE(edge_mode_reports_the_end_behind_unread_data)
{
	struct pair pair = open_pair();
	int set = set_of(pair.server, EPOLLIN | EPOLLRDHUP | EPOLLET);

	send_text(pair.client, "x");
	CHECK_EQ(next_events(set, pair.server), EPOLLIN);
	OK(net.shutdown(pair.client, SHUT_WR));
	CHECK_EQ(next_events(set, pair.server), EPOLLIN | EPOLLRDHUP);
}

CASE(edge_mode_reports_room_after_eagain)
{
	struct pair pair = open_pair();
	int set = set_of(pair.client, EPOLLOUT | EPOLLET);

	CHECK_EQ(next_events(set, pair.client), EPOLLOUT);
	CHECK(stays_quiet(set));
	CHECK(receives_pattern(pair.server, fill(pair.client)));
	CHECK_EQ(next_events(set, pair.client), EPOLLOUT);
}

CASE(edge_mode_reports_each_new_connection)
{
	int listener = open_listener(), set = set_of(listener, EPOLLIN | EPOLLET);

	for (int i = 0; i < 2; i++) {
		dial(local_name(listener));
		CHECK_EQ(next_events(set, listener), EPOLLIN);
		CHECK(stays_quiet(set));
	}
}

CASE(an_edge_driven_loop_moves_a_stream)
{
	static char buffer[9973];
	struct pair pair = open_pair();
	int set = set_of(pair.server, EPOLLIN | EPOLLET);
	size_t sent = 0, received = 0, total = PATTERN_SPAN;
	struct epoll_event event;
	ssize_t n;

	OK(control(set, EPOLL_CTL_ADD, pair.client, EPOLLOUT | EPOLLET));
	while (received < total) {
		CHECK_EQ(net.epoll_wait(set, &event, 1, PATIENCE_MS), 1);
		if (event.data.fd == pair.client) {
			while ((n = net.send(pair.client, pattern(sent), total - sent, MSG_DONTWAIT)) > 0)
				sent += n;
			continue;
		}
		for (; (n = net.recv(pair.server, buffer, sizeof(buffer), MSG_DONTWAIT)) > 0; received += n)
			CHECK(!memcmp(buffer, pattern(received), n));
	}
}

CASE(modifying_a_member_rearms_its_edge)
{
	int fd = open_pair().client, set = set_of(fd, EPOLLOUT | EPOLLET);

	CHECK_EQ(next_events(set, fd), EPOLLOUT);
	OK(control(set, EPOLL_CTL_MOD, fd, EPOLLOUT | EPOLLET));
	CHECK_EQ(next_events(set, fd), EPOLLOUT);
}

CASE(oneshot_silences_a_member_until_it_is_modified)
{
	struct pair pair = open_pair();
	int set = set_of(pair.server, EPOLLIN | EPOLLONESHOT);

	send_text(pair.client, "x");
	CHECK_EQ(next_events(set, pair.server), EPOLLIN);
	abort_connection(pair.client);
	CHECK(becomes(pair.server, POLLERR | POLLHUP) && stays_quiet(set));
	CHECK_ERRNO(control(set, EPOLL_CTL_ADD, pair.server, EPOLLIN), EEXIST);
	OK(control(set, EPOLL_CTL_MOD, pair.server, EPOLLIN | EPOLLONESHOT));
	CHECK_EQ(next_events(set, pair.server), EPOLLIN | EPOLLERR | EPOLLHUP);
	CHECK(stays_quiet(set));
}

CASE(errors_and_hangups_are_reported_unasked)
{
	struct pair pair = open_pair();
	int set = set_of(pair.server, 0);

	abort_connection(pair.client);
	CHECK(next_events(set, pair.server) & EPOLLHUP);
	CHECK(becomes(pair.server, POLLERR));
	CHECK_EQ(next_events(set, pair.server), EPOLLERR | EPOLLHUP);
}

CASE(a_member_added_before_connect_reports_the_outcome)
{
	int fd = new_socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK);
	int set = set_of(fd, EPOLLOUT | EPOLLET);

	CHECK_EQ(next_events(set, fd), EPOLLOUT | EPOLLHUP);
	CHECK_ERRNO(connect_to(fd, local_name(open_listener())), EINPROGRESS);
	CHECK_EQ(next_events(set, fd), EPOLLOUT);
}

CASE(a_member_added_before_listen_reports_connections)
{
	int fd = tcp_socket(), set = set_of(fd, EPOLLIN);

	CHECK(listening(fd) >= 0 && stays_quiet(set));
	dial(local_name(fd));
	CHECK_EQ(next_events(set, fd), EPOLLIN);
}

CASE(a_refused_connect_is_an_error_event)
{
	int fd = start_dialling(deaf_address());

	CHECK(next_events(set_of(fd, EPOLLOUT), fd) & EPOLLERR);
	CHECK_EQ(pending_error(fd), ECONNREFUSED);
}

CASE(small_waits_take_turns_among_ready_members)
{
	struct pair first = open_pair(), second = open_pair();
	int members[] = { first.client, eventfd(0, 0), first.server,
			  second.client, eventfd(0, 0), second.server };
	int set = new_set(), seen = 0;

	for (int i = 0; i < COUNT(members); i++)
		OK(net.epoll_ctl(set, EPOLL_CTL_ADD, members[i],
				 &(struct epoll_event){ EPOLLOUT, { .u32 = i } }));
	/* Twice the kernel's own round: any fair order passes. */
	for (int i = 0; i < 2 * COUNT(members); i++) {
		struct epoll_event events[2] = { [1].events = 0x55 };

		CHECK_EQ(net.epoll_wait(set, events, 1, 0), 1);
		CHECK_EQ(events[1].events, 0x55);
		seen |= 1 << events[0].data.u32;
	}
	CHECK_EQ(seen, (1 << COUNT(members)) - 1);
}

CASE(edges_that_do_not_fit_are_kept)
{
	struct pair pair = open_pair();
	int set = set_of(pair.client, EPOLLOUT | EPOLLET);
	struct epoll_event events[3];

	OK(control(set, EPOLL_CTL_ADD, pair.server, EPOLLOUT | EPOLLET));
	OK(control(set, EPOLL_CTL_ADD, eventfd(0, 0), EPOLLOUT | EPOLLET));
	CHECK_EQ(net.epoll_wait(set, events, 1, 0), 1);
	CHECK_EQ(net.epoll_wait(set, events, 3, 0), 2);
	CHECK(stays_quiet(set));
}

CASE(data_wakes_every_level_waiter)
{
	struct pair pair = open_pair();
	int set = set_of(pair.server, EPOLLIN);
	struct task *waiters[] = { task_block(wait_on_set, set), task_block(wait_on_set, set),
				   task_block(wait_on_set, set_of(pair.server, EPOLLIN)),
				   task_block(poll_for_input, pair.server) };

	send_text(pair.client, "x");
	for (int i = 0; i < COUNT(waiters); i++)
		CHECK_EQ(task_finish(waiters[i]), EPOLLIN);
}

CASE(oneshot_wakes_one_waiter_at_a_time)
{
	struct pair pair = open_pair();
	int set = set_of(pair.server, EPOLLIN | EPOLLONESHOT);
	struct task *first = task_block(wait_on_set, set), *second = task_block(wait_on_set, set);

	send_text(pair.client, "x");
	WAIT_UNTIL(first->done || second->done);
	CHECK(stays_quiet(set) && first->done != second->done);
	OK(control(set, EPOLL_CTL_MOD, pair.server, EPOLLIN | EPOLLONESHOT));
	CHECK(task_finish(first) == EPOLLIN && task_finish(second) == EPOLLIN);
}

CASE(another_threads_changes_wake_a_waiter)
{
	int fd = open_pair().client, set = new_set();
	struct task *waiter = task_block(wait_on_set, set);

	OK(control(set, EPOLL_CTL_ADD, fd, EPOLLOUT));
	CHECK_EQ(task_finish(waiter), EPOLLOUT);
	OK(control(set, EPOLL_CTL_MOD, fd, EPOLLIN));
	waiter = task_block(wait_on_set, set);
	OK(net.shutdown(fd, SHUT_RD));
	CHECK_EQ(task_finish(waiter), EPOLLIN);
}

CASE(a_wait_runs_its_full_length)
{
	int set = set_of(open_pair().server, EPOLLIN);
	struct epoll_event event;

	OK(net.epoll_wait(set, &event, 1, 0));
	CHECK_LASTS(200, OK(net.epoll_wait(set, &event, 1, 200)));
}

CASE(a_signal_or_cancellation_ends_a_wait)
{
	struct pair pair = open_pair();
	int set = set_of(pair.server, EPOLLIN);

	CHECK_ERRNO(task_interrupt(task_block(wait_on_set, set), SA_RESTART), EINTR);
	task_cancel(task_block(wait_on_set, set));
	send_text(pair.client, "x");
	CHECK_EQ(next_events(set, pair.server), EPOLLIN);
	OK(net.close(set));
}
