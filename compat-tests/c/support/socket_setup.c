#include "address.h"
#include "sockets.h"

static union address without_port(const struct sockaddr *source)
{
	union address address = { .in6 = { 0 } };

	memcpy(&address, source, address_length(source));
	address.in.sin_port = 0;
	return address;
}

union address server_address(int family)
{
	return without_port(address_of_server(family));
}

union address client_address(int family)
{
	return without_port(address_of_client(family));
}

union address wildcard_address(int family)
{
	return (union address){ .in6 = { .sin6_family = family } };
}

union address at_port_of(union address host, int fd)
{
	host.in.sin_port = local_name(fd).in.sin_port;
	return host;
}

union address mapped(union address ipv4)
{
	union address address = wildcard_address(AF_INET6);

	address.in6.sin6_port = ipv4.in.sin_port;
	address.in6.sin6_addr.s6_addr32[2] = htonl(0xffff);
	address.in6.sin6_addr.s6_addr32[3] = ipv4.in.sin_addr.s_addr;
	return address;
}

static union address name_from(__typeof__(rgetsockname) *call, int fd)
{
	union address address = { .in6 = { 0 } };
	socklen_t length = sizeof(address);

	OK(call(fd, &address.any, &length));
	CHECK_EQ(length, size_of(address));
	return address;
}

union address local_name(int fd)
{
	return name_from(net.getsockname, fd);
}

union address peer_name(int fd)
{
	return name_from(net.getpeername, fd);
}

socklen_t size_of(union address address)
{
	return address_length(&address.any);
}

bool same_address(union address a, union address b)
{
	if (a.any.sa_family != b.any.sa_family || a.in.sin_port != b.in.sin_port)
		return false;
	if (a.any.sa_family == AF_INET)
		return a.in.sin_addr.s_addr == b.in.sin_addr.s_addr;
	return IN6_ARE_ADDR_EQUAL(&a.in6.sin6_addr, &b.in6.sin6_addr);
}

int new_socket(int family, int type)
{
	int fd = net.socket(family, type, 0);

	CHECK(fd >= 0);
	return fd;
}

int tcp_socket(void)
{
	return new_socket(AF_INET, SOCK_STREAM);
}

int bound_socket(union address address, int type)
{
	int fd = new_socket(address.any.sa_family, type);

	OK(bind_to(fd, address));
	return fd;
}

int bind_to(int fd, union address address)
{
	return net.bind(fd, &address.any, size_of(address));
}

int connect_to(int fd, union address address)
{
	return net.connect(fd, &address.any, size_of(address));
}

int listening(int fd)
{
	OK(bind_to(fd, server_address(AF_INET)));
	OK(net.listen(fd, 16));
	return fd;
}

int open_listener(void)
{
	return listening(tcp_socket());
}

int dial(union address address)
{
	int fd = new_socket(address.any.sa_family, SOCK_STREAM);

	OK(connect_to(fd, address));
	return fd;
}

int start_dialling(union address address)
{
	int fd = new_socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK);

	CHECK_ERRNO(connect_to(fd, address), EINPROGRESS);
	return fd;
}

int take(int listener)
{
	CHECK(becomes(listener, POLLIN));

	int fd = net.accept(listener, NULL, NULL);

	CHECK(fd >= 0);
	return fd;
}

struct pair pair_of(int listener, int client)
{
	OK(connect_to(client, local_name(listener)));

	struct pair pair = { listener, client, take(listener) };

	await_eager_move(pair.client);
	await_eager_move(pair.server);
	return pair;
}

struct pair open_pair(void)
{
	int listener = open_listener();

	return pair_of(listener, bound_socket(client_address(AF_INET), SOCK_STREAM));
}

union address deaf_address(void)
{
	return local_name(bound_socket(server_address(AF_INET), SOCK_STREAM));
}

void abort_connection(int fd)
{
	struct linger at_once = { .l_onoff = 1 };

	OK(net.setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once)));
	OK(net.close(fd));
}

int get_option(int fd, int level, int name)
{
	int value = -12345;
	socklen_t length = sizeof(value);

	if (net.getsockopt(fd, level, name, &value, &length) || length != sizeof(value))
		FAIL("reading option %d of level %d", name, level);
	return value;
}

int set_option(int fd, int level, int name, int value)
{
	return net.setsockopt(fd, level, name, &value, sizeof(value));
}

void set_timeout(int fd, int name, int ms)
{
	struct timeval limit = { ms / 1000, ms % 1000 * 1000 };

	OK(net.setsockopt(fd, SOL_SOCKET, name, &limit, sizeof(limit)));
}

void set_nonblocking(int fd)
{
	OK(net.fcntl(fd, F_SETFL, net.fcntl(fd, F_GETFL) | O_NONBLOCK));
}

void keep_alive_each_second(int fd)
{
	OK(set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1));
	OK(set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 1));
	OK(set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 1));
}

int pending_error(int fd)
{
	return get_option(fd, SOL_SOCKET, SO_ERROR);
}
