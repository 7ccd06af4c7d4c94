/* getsockname(2), getpeername(2) and ipv6(7). */
#include "sockets.h"

CASE(a_new_socket_is_named_by_the_wildcard)
{
	int families[] = { AF_INET, AF_INET6 };

	for (int i = 0; i < COUNT(families); i++) {
		union address wildcard = wildcard_address(families[i]);

		CHECK(same_address(local_name(new_socket(families[i], SOCK_STREAM)), wildcard));
		CHECK(same_address(local_name(new_socket(families[i], SOCK_DGRAM)), wildcard));
	}
}

CASE(binding_to_port_zero_picks_a_port)
{
	union address host = server_address(AF_INET);
	int first = bound_socket(host, SOCK_STREAM), second = bound_socket(host, SOCK_STREAM);

	CHECK(local_name(first).in.sin_port);
	CHECK(same_address(local_name(first), at_port_of(host, first)));
	CHECK(!same_address(local_name(first), local_name(second)));
}

/* Connects from one address to another, and checks the names that the listener's side sees. */
static void check_names(int listener, union address from, union address to,
			union address seen_from, union address seen_to)
{
	int client = bound_socket(from, SOCK_STREAM);
	union address accepted;
	socklen_t length = sizeof(accepted);

	OK(net.listen(listener, 1));
	OK(connect_to(client, at_port_of(to, listener)));

	int server = net.accept(listener, &accepted.any, &length);

	CHECK(server >= 0);
	CHECK_EQ(length, size_of(seen_from));
	CHECK(same_address(accepted, at_port_of(seen_from, client)));
	CHECK(same_address(peer_name(server), accepted));
	CHECK(same_address(local_name(server), at_port_of(seen_to, listener)));
	CHECK(same_address(local_name(client), at_port_of(from, client)));
	CHECK(same_address(peer_name(client), at_port_of(to, listener)));
	CHECK(talks(client, server));
}

static void check_plain_names(union address bound)
{
	int family = bound.any.sa_family, listener = bound_socket(bound, SOCK_STREAM);
	union address from = client_address(family), to = server_address(family);

	check_names(listener, from, to, from, to);
	CHECK(same_address(local_name(listener), at_port_of(bound, listener)));
}

CASE(both_ends_agree_on_ipv4_names)
{
	check_plain_names(server_address(AF_INET));
}

CASE(both_ends_agree_on_ipv6_names)
{
	check_plain_names(server_address(AF_INET6));
}

CASE(an_ipv4_wildcard_accepts_under_the_address_called)
{
	check_plain_names(wildcard_address(AF_INET));
}

CASE(an_ipv6_wildcard_accepts_under_the_address_called)
{
	check_plain_names(wildcard_address(AF_INET6));
}

static int ipv6_wildcard(bool only)
{
	int fd = new_socket(AF_INET6, SOCK_STREAM);

	OK(set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, only));
	CHECK_EQ(get_option(fd, IPPROTO_IPV6, IPV6_V6ONLY), only);
	OK(bind_to(fd, wildcard_address(AF_INET6)));
	return fd;
}

CASE(a_dual_stack_listener_maps_ipv4_clients)
{
	union address from = client_address(AF_INET), to = server_address(AF_INET);

	check_names(ipv6_wildcard(false), from, to, mapped(from), mapped(to));
}

CASE(an_ipv6_socket_reaches_ipv4_by_a_mapped_address)
{
	union address from = client_address(AF_INET), to = server_address(AF_INET);

	check_names(bound_socket(to, SOCK_STREAM), mapped(from), mapped(to), from, to);
}

CASE(v6only_leaves_ipv4_to_another_listener)
{
	int ipv6 = ipv6_wildcard(true);
	union address from = client_address(AF_INET), to = server_address(AF_INET);

	OK(net.listen(ipv6, 1));
	CHECK_ERRNO(connect_to(tcp_socket(), at_port_of(to, ipv6)), ECONNREFUSED);
	check_names(bound_socket(at_port_of(wildcard_address(AF_INET), ipv6), SOCK_STREAM), from,
		    to, from, to);
	CHECK(stays_unreadable(ipv6));
}

CASE(a_dual_stack_socket_holds_the_ipv4_port)
{
	int both = ipv6_wildcard(false);

	CHECK_ERRNO(bind_to(tcp_socket(), at_port_of(wildcard_address(AF_INET), both)), EADDRINUSE);
	CHECK_ERRNO(set_option(both, IPPROTO_IPV6, IPV6_V6ONLY, 1), EINVAL);
}

CASE(connect_names_a_socket_that_is_not_bound)
{
	struct pair pair = pair_of(open_listener(), tcp_socket());
	union address name = local_name(pair.client);

	CHECK(name.in.sin_port && name.in.sin_addr.s_addr != INADDR_ANY);
	CHECK(same_address(name, peer_name(pair.server)));
}

CASE(connect_keeps_the_port_of_a_wildcard_bind)
{
	int client = bound_socket(wildcard_address(AF_INET), SOCK_STREAM);
	in_port_t port = local_name(client).in.sin_port;
	struct pair pair = pair_of(open_listener(), client);

	CHECK_EQ(local_name(client).in.sin_port, port);
	CHECK(same_address(local_name(client), peer_name(pair.server)));
}

CASE(a_name_is_cut_to_the_buffer_and_its_length_told)
{
	int listener = open_listener(), client = dial(local_name(listener));
	__typeof__(rgetsockname) *calls[] = { net.getsockname, net.getpeername, net.accept };
	union address names[] = { local_name(client), local_name(listener), local_name(client) };

	for (int i = 0; i < COUNT(calls); i++) {
		union address buffer;
		socklen_t length = 4;

		memset(&buffer, 0x55, sizeof(buffer));
		CHECK(calls[i](calls[i] == net.accept ? listener : client, &buffer.any, &length) >= 0);
		CHECK_EQ(length, sizeof(struct sockaddr_in));
		CHECK(!memcmp(&buffer, &names[i], 4));
		CHECK_EQ(buffer.in.sin_addr.s_addr, 0x55555555);
	}
}

CASE(a_name_needs_somewhere_to_go)
{
	int fd = open_listener();
	union address address;
	socklen_t length = sizeof(address), negative = -1;

	CHECK_ERRNO(net.getsockname(fd, NULL, &length), EFAULT);
	CHECK_ERRNO(net.getsockname(fd, &address.any, NULL), EFAULT);
	CHECK_ERRNO(net.getsockname(fd, &address.any, &negative), EINVAL);
}

CASE(the_peer_keeps_its_name_after_it_closes)
{
	struct pair pair = open_pair();
	union address name = local_name(pair.client);

	OK(net.close(pair.client));
	OK(next_receive(pair.server));
	CHECK(same_address(peer_name(pair.server), name));
}

CASE(a_reset_connection_has_no_peer)
{
	struct pair pair = open_pair();
	union address address;
	socklen_t length = sizeof(address);

	abort_connection(pair.client);
	CHECK(becomes(pair.server, POLLHUP));
	CHECK_ERRNO(net.getpeername(pair.server, &address.any, &length), ENOTCONN);
	CHECK(same_address(local_name(pair.server), local_name(pair.listener)));
}
