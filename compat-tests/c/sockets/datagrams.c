/* udp(7). */
#include "support/sets.h"

static char buffer[4096];

static int udp_at(union address address)
{
	return bound_socket(address, SOCK_DGRAM);
}

/* An rsocket's first datagrams take another path than its later ones, so a body runs on both. */
static void run_on_both_paths(int family, void (*body)(int a, int b))
{
	for (int acquainted = 0; acquainted < 2; acquainted++) {
		int a = udp_at(client_address(family)), b = udp_at(server_address(family));

		if (acquainted)
			acquaint(a, b);
		body(a, b);
	}
}

#define DATAGRAM_CASE(name)                                \
	static void body_##name(int a, int b);             \
	CASE(name)                                         \
	{                                                  \
		run_on_both_paths(AF_INET, body_##name);   \
	}                                                  \
	static void body_##name(int a, int b)

static void post(int from, int to, const char *text)
{
	CHECK_EQ(send_datagram(from, to, text, strlen(text)), strlen(text));
	CHECK(becomes(to, POLLIN));
}

static void pass_every_size(int a, int b)
{
	size_t sizes[] = { 0, 1, 63, 64, 65, 1000 };

	for (int i = 0; i < COUNT(sizes); i++) {
		pass_datagram(a, b, sizes[i]);
		pass_datagram(b, a, sizes[i]);
	}
	CHECK(stays_unreadable(a) && stays_unreadable(b));
}

CASE(ipv4_datagrams_arrive_whole_and_name_their_sender)
{
	run_on_both_paths(AF_INET, pass_every_size);
}

CASE(ipv6_datagrams_arrive_whole_and_name_their_sender)
{
	run_on_both_paths(AF_INET6, pass_every_size);
}

DATAGRAM_CASE(a_burst_keeps_its_boundaries)
{
	int seen = 0;

	for (int size = 1; size <= 8; size++)
		CHECK_EQ(send_datagram(a, b, pattern(size), size), size);
	for (int i = 0; i < 8; i++) {
		CHECK(becomes(b, POLLIN));

		ssize_t size = net.read(b, buffer, sizeof(buffer));

		CHECK(size > 0 && size <= 8 && !memcmp(buffer, pattern(size), size));
		seen |= 1 << (size - 1);
	}
	CHECK_EQ(seen, 0xff);
}

DATAGRAM_CASE(a_short_receive_drops_the_rest)
{
	struct msghdr message = { .msg_iov = &(struct iovec){ buffer, 2 }, .msg_iovlen = 1 };

	post(a, b, "abcdef");
	CHECK_EQ(net.recvmsg(b, &message, 0), 2);
	CHECK(message.msg_flags == MSG_TRUNC && !strcmp(buffer, "ab"));
	post(a, b, "abcdef");
	OK(net.recv(b, buffer, 0, 0));
	CHECK_ERRNO(net.recv(b, buffer, 1, MSG_DONTWAIT), EAGAIN);
}

DATAGRAM_CASE(peek_and_trunc_tell_the_real_length)
{
	post(a, b, "abcdef");
	CHECK_EQ(net.recv(b, NULL, 0, MSG_PEEK | MSG_TRUNC), 6);
	CHECK_EQ(net.recv(b, buffer, 2, MSG_PEEK), 2);
	CHECK_EQ(net.recv(b, buffer, 100, MSG_WAITALL), 6);
}

DATAGRAM_CASE(vectors_make_and_take_one_datagram)
{
	union address target = local_name(b), sender;
	struct iovec pieces[12], halves[] = { { buffer, 5 }, { buffer + 100, 50 } };
	struct msghdr out = { &target, size_of(target), pieces, COUNT(pieces), NULL, 0, 0 };
	struct msghdr in = { &sender, sizeof(sender), halves, COUNT(halves), NULL, 0, -1 };

	for (int i = 0; i < COUNT(pieces); i++)
		pieces[i] = (struct iovec){ (void *)pattern(i), 1 };
	CHECK_EQ(net.sendmsg(a, &out, 0), 12);
	CHECK(becomes(b, POLLIN));
	CHECK_EQ(net.recvmsg(b, &in, 0), 12);
	CHECK(!memcmp(buffer, pattern(0), 5) && !memcmp(buffer + 100, pattern(5), 7));
	CHECK(!in.msg_flags && in.msg_namelen == size_of(target));
	CHECK(same_address(sender, local_name(a)));
}

DATAGRAM_CASE(too_large_a_datagram_is_refused)
{
	CHECK_ERRNO(send_datagram(a, b, pattern(0), 65508), EMSGSIZE);
	pass_datagram(a, b, 10);
}

DATAGRAM_CASE(connect_gives_a_default_destination)
{
	CHECK_ERRNO(net.send(a, "x", 1, 0), EDESTADDRREQ);
	OK(connect_to(a, local_name(b)));
	OK(connect_to(b, local_name(a)));
	CHECK(same_address(peer_name(a), local_name(b)));
	CHECK(talks(a, b));
}

DATAGRAM_CASE(a_connected_socket_hears_only_its_peer)
{
	int chosen = udp_at(client_address(AF_INET));

	OK(connect_to(b, local_name(chosen)));
	CHECK_EQ(send_datagram(a, b, "stranger", 8), 8);
	pass_datagram(chosen, b, 3);
	CHECK(stays_unreadable(b));
}

DATAGRAM_CASE(sendto_overrides_the_peer_for_one_datagram)
{
	int other = udp_at(server_address(AF_INET));

	OK(connect_to(a, local_name(b)));
	pass_datagram(a, other, 3);
	send_text(a, "default");
	CHECK(receives(b, "default"));
}

DATAGRAM_CASE(a_datagram_wakes_each_kind_of_wait)
{
	long (*waits[])(int) = { poll_for_input, select_for_input, wait_on_set, receive_byte };
	int set = set_of(b, EPOLLIN | EPOLLET);

	for (int i = 0; i < COUNT(waits); i++) {
		CHECK_EQ(poll_one(b, POLL_ALL, 0), POLLOUT);

		struct task *waiter = task_block(waits[i], waits[i] == wait_on_set ? set : b);

		CHECK_EQ(send_datagram(a, b, "x", 1), 1);
		CHECK_EQ(task_finish(waiter), 1);
		CHECK(waits[i] == receive_byte || receives(b, "x"));
	}
}

DATAGRAM_CASE(a_flood_is_dropped_and_does_not_block_the_sender)
{
	int received = 0;

	for (int i = 0; i < 500; i++)
		CHECK_EQ(send_datagram(a, b, pattern(0), 900), 900);
	CHECK(becomes(b, POLLIN));
	for (; !stays_unreadable(b); received++)
		CHECK_EQ(net.recv(b, buffer, sizeof(buffer), 0), 900);
	CHECK(received <= 500);
	WAIT_UNTIL(send_datagram(a, b, "x", 1) == 1 && next_receive(b) == 1);
}

CASE(connect_with_af_unspec_forgets_the_peer)
{
	int fd = new_socket(AF_INET, SOCK_DGRAM);
	union address nobody = wildcard_address(AF_UNSPEC);
	socklen_t length = sizeof(nobody);

	OK(connect_to(fd, local_name(udp_at(server_address(AF_INET)))));
	OK(net.connect(fd, &nobody.any, length));
	CHECK_ERRNO(net.getpeername(fd, &nobody.any, &length), ENOTCONN);
	CHECK_ERRNO(net.send(fd, "x", 1, 0), EDESTADDRREQ);
}

/* The server answers whoever asked, as it learns from recvfrom. Returns that address. */
static union address ask_and_answer(int client, int server, union address target)
{
	union address asker;

	for (int i = 0; i < 6; i++) {
		socklen_t length = sizeof(asker);

		CHECK_EQ(net.sendto(client, "?", 1, 0, &target.any, size_of(target)), 1);
		CHECK(becomes(server, POLLIN));
		CHECK_EQ(net.recvfrom(server, buffer, 8, 0, &asker.any, &length), 1);
		CHECK_EQ(net.sendto(server, "!", 1, 0, &asker.any, length), 1);
		CHECK(receives(client, "!"));
	}
	return asker;
}

CASE(a_wildcard_server_answers_a_client_that_never_bound)
{
	int client = new_socket(AF_INET, SOCK_DGRAM), server = udp_at(wildcard_address(AF_INET));
	union address asker = ask_and_answer(client, server, at_port_of(server_address(AF_INET), server));

	CHECK(asker.in.sin_port && asker.in.sin_port == local_name(client).in.sin_port);
}

CASE(a_dual_stack_server_maps_ipv4_senders)
{
	int client = udp_at(client_address(AF_INET)), server = new_socket(AF_INET6, SOCK_DGRAM);

	OK(set_option(server, IPPROTO_IPV6, IPV6_V6ONLY, 0));
	OK(bind_to(server, wildcard_address(AF_INET6)));
	CHECK(same_address(ask_and_answer(client, server, at_port_of(server_address(AF_INET), server)),
			   mapped(local_name(client))));
}

CASE(one_server_tells_its_clients_apart)
{
	int server = udp_at(server_address(AF_INET)), clients[3];

	for (int i = 0; i < COUNT(clients); i++)
		acquaint(clients[i] = udp_at(client_address(AF_INET)), server);
	for (int i = 0; i < COUNT(clients); i++)
		pass_datagram(server, clients[i], 10 + i);
}

CASE(a_client_that_restarts_on_its_port_is_answered)
{
	int client = udp_at(client_address(AF_INET)), server = udp_at(server_address(AF_INET));
	union address address = local_name(client);

	acquaint(client, server);
	OK(net.close(client));
	acquaint(udp_at(address), server);
}

CASE(only_a_connected_socket_hears_of_a_closed_port)
{
	int gone = udp_at(server_address(AF_INET));
	int loose = udp_at(client_address(AF_INET)), tied = udp_at(client_address(AF_INET));
	union address target = local_name(gone);

	OK(net.close(gone));
	CHECK_EQ(net.sendto(loose, "x", 1, 0, &target.any, size_of(target)), 1);
	OK(connect_to(tied, target));
	send_text(tied, "x");
	CHECK(becomes(tied, POLLERR));
	CHECK_ERRNO(receive_byte(tied), ECONNREFUSED);
	CHECK(stays_unreadable(loose) && stays_unreadable(tied));
}

CASE(a_receive_ends_by_flag_timeout_signal_or_cancellation)
{
	int fd = udp_at(server_address(AF_INET));

	CHECK_ERRNO(receive_byte(new_socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK)), EAGAIN);
	CHECK_ERRNO(task_interrupt(task_block(receive_byte, fd), 0), EINTR);
	task_cancel(task_block(receive_byte, fd));
	set_timeout(fd, SO_RCVTIMEO, 100);
	CHECK_LASTS(100, CHECK_ERRNO(receive_byte(fd), EAGAIN));
	pass_datagram(fd, fd, 5);
}

CASE(shutdown_wakes_a_receive_and_stops_sends)
{
	int fd = udp_at(client_address(AF_INET));

	OK(connect_to(fd, local_name(udp_at(server_address(AF_INET)))));

	struct task *reader = task_block(receive_byte, fd);

	OK(net.shutdown(fd, SHUT_RDWR));
	OK(task_finish(reader));
	CHECK_ERRNO(net.send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
}

CASE(stream_calls_and_bad_destinations_are_refused)
{
	int fd = udp_at(server_address(AF_INET));
	union address self = local_name(fd), portless = server_address(AF_INET);

	CHECK_ERRNO(net.listen(fd, 1), EOPNOTSUPP);
	CHECK_ERRNO(accept_one(fd), EOPNOTSUPP);
	CHECK_ERRNO(net.sendto(fd, "x", 1, MSG_OOB, &self.any, size_of(self)), EOPNOTSUPP);
	CHECK_ERRNO(net.sendto(fd, "x", 1, 0, &self.any, size_of(self) - 1), EINVAL);
	CHECK_ERRNO(net.sendto(fd, "x", 1, 0, &portless.any, size_of(portless)), EINVAL);
	CHECK_ERRNO(set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1), ENOPROTOOPT);
	CHECK_ERRNO(bind_to(new_socket(AF_INET, SOCK_DGRAM), self), EADDRINUSE);
}
