/* socket(2), bind(2), fcntl(2), close(2), and calls on a socket that is in the wrong state. */
#include "tasks.h"

static char byte;

CASE(socket_takes_its_protocol_by_number)
{
	CHECK(net.socket(AF_INET, SOCK_STREAM, IPPROTO_TCP) >= 0);
	CHECK(net.socket(AF_INET, SOCK_DGRAM, IPPROTO_UDP) >= 0);
}

CASE(socket_refuses_what_does_not_exist)
{
	CHECK_ERRNO(net.socket(12345, SOCK_STREAM, 0), EAFNOSUPPORT);
	CHECK_ERRNO(net.socket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EPROTONOSUPPORT);
	CHECK_ERRNO(net.socket(AF_INET, SOCK_DGRAM, IPPROTO_TCP), EPROTONOSUPPORT);
	CHECK_ERRNO(net.socket(AF_INET, SOCK_STREAM | 0x100, 0), EINVAL);
}

CASE(a_socket_holds_its_descriptor_until_closed)
{
	int fd = tcp_socket();

	CHECK(fcntl(fd, F_GETFD) >= 0);
	OK(net.close(fd));
	CHECK_ERRNO(net.close(fd), EBADF);
	CHECK_ERRNO(fcntl(fd, F_GETFD), EBADF);
}

CASE(creation_flags_show_in_fcntl)
{
	int plain = tcp_socket();
	int flagged = new_socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC);

	CHECK_EQ(net.fcntl(plain, F_GETFL), O_RDWR);
	CHECK_EQ(net.fcntl(plain, F_GETFD), 0);
	CHECK_EQ(net.fcntl(flagged, F_GETFL), O_RDWR | O_NONBLOCK);
	CHECK_EQ(net.fcntl(flagged, F_GETFD), FD_CLOEXEC);
}

CASE(fcntl_sets_and_clears_flags)
{
	int fd = tcp_socket();

	OK(net.fcntl(fd, F_SETFL, O_NONBLOCK));
	CHECK_EQ(net.fcntl(fd, F_GETFL), O_RDWR | O_NONBLOCK);
	OK(net.fcntl(fd, F_SETFL, 0));
	CHECK_EQ(net.fcntl(fd, F_GETFL), O_RDWR);
	OK(net.fcntl(fd, F_SETFD, FD_CLOEXEC));
	CHECK_EQ(net.fcntl(fd, F_GETFD), FD_CLOEXEC);
	OK(net.fcntl(fd, F_SETFD, 0));
	CHECK_EQ(net.fcntl(fd, F_GETFD), 0);
	CHECK_ERRNO(net.fcntl(fd, 54321, 0), EINVAL);
}

static void check_socket_calls_fail(int fd, int error)
{
	union address address = server_address(AF_INET);
	socklen_t length = sizeof(address);
	struct msghdr message = { .msg_iov = &(struct iovec){ &byte, 1 }, .msg_iovlen = 1 };

	CHECK_ERRNO(bind_to(fd, address), error);
	CHECK_ERRNO(connect_to(fd, address), error);
	CHECK_ERRNO(net.listen(fd, 1), error);
	CHECK_ERRNO(accept_one(fd), error);
	CHECK_ERRNO(net.shutdown(fd, SHUT_RDWR), error);
	CHECK_ERRNO(net.send(fd, "x", 1, 0), error);
	CHECK_ERRNO(net.sendto(fd, "x", 1, 0, NULL, 0), error);
	CHECK_ERRNO(net.sendmsg(fd, &message, 0), error);
	CHECK_ERRNO(net.recv(fd, &byte, 1, 0), error);
	CHECK_ERRNO(net.recvfrom(fd, &byte, 1, 0, NULL, NULL), error);
	CHECK_ERRNO(net.recvmsg(fd, &message, 0), error);
	CHECK_ERRNO(net.getsockname(fd, &address.any, &length), error);
	CHECK_ERRNO(net.getpeername(fd, &address.any, &length), error);
	CHECK_ERRNO(net.getsockopt(fd, SOL_SOCKET, SO_TYPE, &address, &length), error);
	CHECK_ERRNO(set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1), error);
}

CASE(every_call_refuses_an_unknown_descriptor)
{
	int unknown[] = { -1, 900, 70000, INT32_MAX, tcp_socket() };
	struct iovec vector = { &byte, 1 };

	OK(net.close(unknown[4]));
	for (int i = 0; i < COUNT(unknown); i++) {
		check_socket_calls_fail(unknown[i], EBADF);
		CHECK_ERRNO(net.read(unknown[i], &byte, 1), EBADF);
		CHECK_ERRNO(net.write(unknown[i], "x", 1), EBADF);
		CHECK_ERRNO(net.readv(unknown[i], &vector, 1), EBADF);
		CHECK_ERRNO(net.writev(unknown[i], &vector, 1), EBADF);
		CHECK_ERRNO(net.fcntl(unknown[i], F_GETFL), EBADF);
		CHECK_ERRNO(net.close(unknown[i]), EBADF);
	}
}

CASE(socket_calls_refuse_other_kinds_of_descriptor)
{
	check_socket_calls_fail(open("/dev/null", O_RDWR), ENOTSOCK);
	check_socket_calls_fail(net.epoll_create1(0), ENOTSOCK);
}

static void check_not_connected(int fd)
{
	union address address;
	socklen_t length = sizeof(address);

	CHECK_ERRNO(net.recv(fd, &byte, 1, 0), ENOTCONN);
	CHECK_ERRNO(net.read(fd, &byte, 1), ENOTCONN);
	CHECK_ERRNO(net.send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
	CHECK_ERRNO(net.getpeername(fd, &address.any, &length), ENOTCONN);
}

CASE(a_new_socket_carries_no_data)
{
	check_not_connected(tcp_socket());
}

CASE(a_bound_socket_carries_no_data)
{
	check_not_connected(bound_socket(server_address(AF_INET), SOCK_STREAM));
}

CASE(a_listener_carries_no_data)
{
	check_not_connected(open_listener());
}

CASE(shutdown_needs_a_connection_and_a_direction)
{
	CHECK_ERRNO(net.shutdown(tcp_socket(), SHUT_RDWR), ENOTCONN);
	CHECK_ERRNO(net.shutdown(open_pair().client, 3), EINVAL);
}

CASE(accept_needs_a_listener)
{
	CHECK_ERRNO(accept_one(tcp_socket()), EINVAL);
	CHECK_ERRNO(accept_one(bound_socket(server_address(AF_INET), SOCK_STREAM)), EINVAL);
	CHECK_ERRNO(accept_one(open_pair().server), EINVAL);
}

CASE(a_connection_cannot_be_set_up_again)
{
	struct pair pair = open_pair();

	CHECK_ERRNO(connect_to(pair.client, local_name(pair.listener)), EISCONN);
	CHECK_ERRNO(connect_to(pair.server, local_name(pair.listener)), EISCONN);
	CHECK_ERRNO(net.listen(pair.client, 1), EINVAL);
	CHECK_ERRNO(bind_to(pair.client, client_address(AF_INET)), EINVAL);
	CHECK(talks(pair.client, pair.server));
}

CASE(a_listener_cannot_connect)
{
	int listener = open_listener();

	CHECK_ERRNO(connect_to(listener, deaf_address()), EISCONN);
	pair_of(listener, tcp_socket());
}

CASE(bind_works_once)
{
	int fd = bound_socket(server_address(AF_INET), SOCK_STREAM);

	CHECK_ERRNO(bind_to(fd, server_address(AF_INET)), EINVAL);
}

CASE(bind_and_connect_check_the_address)
{
	int fd = tcp_socket();
	union address address = deaf_address();

	CHECK_ERRNO(net.bind(fd, &address.any, size_of(address) - 1), EINVAL);
	CHECK_ERRNO(net.connect(fd, &address.any, size_of(address) - 1), EINVAL);
	CHECK_ERRNO(net.bind(fd, NULL, sizeof(address)), EFAULT);
	CHECK_ERRNO(net.connect(fd, NULL, sizeof(address)), EFAULT);
	address.any.sa_family = AF_INET6;
	CHECK_ERRNO(bind_to(fd, address), EAFNOSUPPORT);
	CHECK_ERRNO(connect_to(fd, address), EAFNOSUPPORT);
}

CASE(bind_needs_a_local_address)
{
	int fd = tcp_socket();
	union address foreign = wildcard_address(AF_INET);

	foreign.in.sin_addr.s_addr = htonl(0xcb0071fe); /* 203.0.113.254, for documentation only */
	CHECK_ERRNO(bind_to(fd, foreign), EADDRNOTAVAIL);
	OK(bind_to(fd, server_address(AF_INET)));
}

CASE(a_port_in_use_is_refused)
{
	int listener = open_listener(), second = tcp_socket();

	CHECK_ERRNO(bind_to(second, local_name(listener)), EADDRINUSE);
	CHECK_ERRNO(bind_to(second, at_port_of(wildcard_address(AF_INET), listener)), EADDRINUSE);
	OK(set_option(second, SOL_SOCKET, SO_REUSEADDR, 1));
	CHECK_ERRNO(bind_to(second, local_name(listener)), EADDRINUSE);
}

CASE(closing_a_listener_frees_its_port_at_once)
{
	int listener = open_listener();
	union address address = local_name(listener);

	for (int i = 0; i < 5; i++) {
		OK(net.close(listener));
		listener = bound_socket(address, SOCK_STREAM);
		OK(net.listen(listener, 1));
	}
}

static int reusing_socket(void)
{
	int fd = tcp_socket();

	OK(set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1));
	return fd;
}

CASE(reuseaddr_lets_a_server_restart)
{
	int listener = listening(reusing_socket()), successor = reusing_socket();
	union address address = local_name(listener);
	struct pair pair = pair_of(listener, tcp_socket());

	OK(net.close(pair.server));
	OK(net.close(listener));
	OK(bind_to(successor, address));
	OK(net.listen(successor, 1));
	pair = pair_of(successor, tcp_socket());
	CHECK(talks(pair.client, pair.server));
}

CASE(reuseaddr_shares_a_port_until_one_listens)
{
	int first = reusing_socket(), second = reusing_socket();

	OK(bind_to(first, server_address(AF_INET)));
	OK(bind_to(second, local_name(first)));
	OK(net.listen(first, 1));
	CHECK_ERRNO(net.listen(second, 1), EADDRINUSE);
}
