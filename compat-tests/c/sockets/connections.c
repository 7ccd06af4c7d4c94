/* connect(2), listen(2) and accept(2). */
#include "tasks.h"

CASE(traffic_takes_the_expected_transport)
{
	struct pair pair = open_pair();
	char command[64];

	CHECK(talks(pair.client, pair.server));
	if (on_rdma && rdma_packets() >= 0) {
		long before = rdma_packets();

		CHECK(talks(pair.client, pair.server));
		WAIT_UNTIL(rdma_packets() >= before + 2);
	}
	/* A command that inherited them would bring a preload's connections back to TCP. */
	CHECK(!net.fcntl(pair.client, F_SETFD, FD_CLOEXEC) && !net.fcntl(pair.server, F_SETFD, FD_CLOEXEC));
	snprintf(command, sizeof(command), "ls -l /proc/%d/fd | grep -q uverbs", getpid());
	CHECK_EQ(!system(command), on_rdma);
}

CASE(data_and_its_end_wait_for_accept)
{
	int listener = open_listener(), client = dial(local_name(listener));

	send_text(client, "early");
	OK(net.close(client));

	int server = take(listener);

	CHECK(receives(server, "early"));
	OK(next_receive(server));
}

CASE(the_server_may_speak_first)
{
	struct pair pair = open_pair();

	send_text(pair.server, "220 ready");
	CHECK(receives(pair.client, "220 ready"));
}

CASE(connections_are_accepted_in_order)
{
	int listener = open_listener(), first = dial(local_name(listener));

	CHECK(becomes(listener, POLLIN));

	int second = dial(local_name(listener));

	CHECK(talks(first, take(listener)));
	CHECK(talks(second, take(listener)));
	CHECK(stays_unreadable(listener));
}

CASE(a_port_with_no_listener_refuses)
{
	CHECK_ERRNO(connect_to(tcp_socket(), deaf_address()), ECONNREFUSED);
}

CASE(a_refused_socket_can_try_again)
{
	int client = tcp_socket();

	CHECK_ERRNO(connect_to(client, deaf_address()), ECONNREFUSED);
	OK(pending_error(client));
	CHECK(talks(client, pair_of(open_listener(), client).server));
}

CASE(a_nonblocking_connect_ends_in_writability)
{
	int listener = open_listener(), client = start_dialling(local_name(listener));

	CHECK_EQ(poll_one(client, POLL_ALL, PATIENCE_MS), POLLOUT);
	OK(pending_error(client));
	CHECK(talks(client, take(listener)));
}

CASE(fcntl_makes_connect_nonblocking)
{
	int listener = open_listener(), client = tcp_socket();

	set_nonblocking(client);
	CHECK_ERRNO(connect_to(client, local_name(listener)), EINPROGRESS);
	CHECK(becomes(client, POLLOUT));
	CHECK_ERRNO(receive_byte(client), EAGAIN);
}

CASE(a_nonblocking_connect_proceeds_unattended)
{
	int listener = open_listener(), client = start_dialling(local_name(listener));

	send_text(take(listener), "hello");
	CHECK(receives(client, "hello"));
}

CASE(repeating_connect_reports_its_progress)
{
	union address address = local_name(open_listener());
	int client = start_dialling(address), result;

	WAIT_UNTIL(!(result = connect_to(client, address)) || errno != EALREADY);
	OK(result);
	CHECK_ERRNO(connect_to(client, address), EISCONN);
}

CASE(a_nonblocking_refusal_is_reported_once)
{
	int client = start_dialling(deaf_address());

	CHECK(becomes(client, POLLIN | POLLOUT | POLLERR | POLLHUP));
	CHECK_EQ(pending_error(client), ECONNREFUSED);
	OK(pending_error(client));
	CHECK_EQ(poll_one(client, 0, 0), POLLHUP);
}

CASE(the_next_call_reports_a_nonblocking_refusal)
{
	union address address = deaf_address();
	int clients[3];

	for (int i = 0; i < COUNT(clients); i++)
		CHECK(becomes(clients[i] = start_dialling(address), POLLERR));
	CHECK_ERRNO(connect_to(clients[0], address), ECONNREFUSED);
	CHECK_ERRNO(receive_byte(clients[1]), ECONNREFUSED);
	CHECK_ERRNO(net.send(clients[2], "x", 1, MSG_NOSIGNAL), ECONNREFUSED);
}

CASE(a_receive_waits_for_a_connect_in_progress)
{
	int listener = open_listener(), client = start_dialling(local_name(listener));

	CHECK_ERRNO(receive_byte(client), EAGAIN);
	OK(net.fcntl(client, F_SETFL, 0));

	struct task *reader = task_block(receive_byte, client);

	send_text(take(listener), "x");
	CHECK_EQ(task_finish(reader), 1);
}

CASE(abandoned_connects_do_not_harm_the_listener)
{
	int listener = open_listener(), server;

	for (int i = 0; i < 4; i++)
		OK(net.close(start_dialling(local_name(listener))));
	send_text(dial(local_name(listener)), "!");
	while (next_receive(server = take(listener)) != 1)
		OK(net.close(server));
}

CASE(a_nonblocking_listener_has_nothing_to_accept)
{
	int listener = listening(new_socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK));
	int changed_later = open_listener();

	CHECK_ERRNO(accept_one(listener), EAGAIN);
	pair_of(listener, tcp_socket());
	CHECK_ERRNO(accept_one(listener), EAGAIN);
	set_nonblocking(changed_later);
	CHECK_ERRNO(accept_one(changed_later), EAGAIN);
}

CASE(an_accepted_socket_inherits_no_file_flags)
{
	int listener = listening(new_socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC));
	int server = pair_of(listener, tcp_socket()).server;

	CHECK_EQ(net.fcntl(server, F_GETFL), O_RDWR);
	CHECK_EQ(net.fcntl(server, F_GETFD), 0);
}

CASE(listen_binds_a_socket_that_is_not_bound)
{
	int listener = tcp_socket();

	OK(net.listen(listener, 1));
	CHECK(local_name(listener).in.sin_port);

	int client = dial(at_port_of(server_address(AF_INET), listener));

	CHECK(talks(client, take(listener)));
}

CASE(listen_may_be_repeated_with_any_backlog)
{
	int listener = bound_socket(server_address(AF_INET), SOCK_STREAM);
	int backlogs[] = { 0, -1, INT32_MAX, 1 };

	for (int i = 0; i < COUNT(backlogs); i++) {
		OK(net.listen(listener, backlogs[i]));
		pair_of(listener, tcp_socket());
	}
}

CASE(the_backlog_holds_what_was_asked_for)
{
	int listener = open_listener(), clients[12];

	for (int i = 0; i < COUNT(clients); i++)
		clients[i] = start_dialling(local_name(listener));
	for (int i = 0; i < COUNT(clients); i++)
		CHECK_EQ(poll_one(clients[i], POLLOUT, PATIENCE_MS), POLLOUT);
	for (int i = 0; i < COUNT(clients); i++)
		take(listener);
}

CASE(the_backlog_is_bounded)
{
	int listener = bound_socket(server_address(AF_INET), SOCK_STREAM);
	int established = 1, client;

	OK(net.listen(listener, 2));
	dial(local_name(listener));
	/* A client that is only slow ends the count early, and cannot fail the case. */
	while (poll_one(client = start_dialling(local_name(listener)), POLLOUT, 400) == POLLOUT)
		CHECK(++established <= 8);
	OK(net.close(client));
	take(listener);
}

CASE(accepting_makes_room_in_the_backlog)
{
	int listener = bound_socket(server_address(AF_INET), SOCK_STREAM);

	OK(net.listen(listener, 1));
	for (int i = 0; i < 8; i++)
		pair_of(listener, tcp_socket());
}

CASE(closing_a_listener_resets_its_queue)
{
	int listener = open_listener();
	union address address = local_name(listener);
	int client = dial(address);

	CHECK(becomes(listener, POLLIN));
	OK(net.close(listener));
	CHECK_ERRNO(next_receive(client), ECONNRESET);
	CHECK_ERRNO(connect_to(tcp_socket(), address), ECONNREFUSED);
}

CASE(accepted_connections_outlive_the_listener)
{
	struct pair pair = open_pair();

	OK(net.close(pair.listener));
	CHECK(talks(pair.client, pair.server));
}

CASE(a_listener_that_is_shut_down_refuses)
{
	int listener = open_listener();
	union address address = local_name(listener);

	OK(net.shutdown(listener, SHUT_RD));
	CHECK_ERRNO(accept_one(listener), EINVAL);
	CHECK_ERRNO(connect_to(tcp_socket(), address), ECONNREFUSED);
}

CASE(a_reused_descriptor_starts_afresh)
{
	int listener = open_listener();

	for (int i = 0; i < 8; i++) {
		struct pair pair = pair_of(listener, tcp_socket());

		CHECK(talks(pair.client, pair.server));
		send_text(pair.client, "never read");
		OK(net.close(i % 2 ? pair.client : pair.server));
		OK(net.close(i % 2 ? pair.server : pair.client));
	}
}
