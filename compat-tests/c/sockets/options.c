/* The options of socket(7), tcp(7) and ip(7). */
#include "tasks.h"

static const struct {
	int level, name, value;
} settings[] = {
	{ SOL_SOCKET, SO_REUSEADDR, 1 },   { SOL_SOCKET, SO_KEEPALIVE, 1 },
	{ SOL_SOCKET, SO_OOBINLINE, 1 },   { IPPROTO_TCP, TCP_NODELAY, 1 },
	{ IPPROTO_TCP, TCP_KEEPIDLE, 77 }, { IPPROTO_TCP, TCP_KEEPINTVL, 11 },
	{ IPPROTO_TCP, TCP_KEEPCNT, 3 },   { IPPROTO_IP, IP_TOS, 0x60 },
};

static int configured(int fd)
{
	for (int i = 0; i < COUNT(settings); i++)
		if (set_option(fd, settings[i].level, settings[i].name, settings[i].value))
			FAIL("setting %d was refused", i);
	return fd;
}

static void check_configured(int fd)
{
	for (int i = 0; i < COUNT(settings); i++)
		if (get_option(fd, settings[i].level, settings[i].name) != settings[i].value)
			FAIL("setting %d was lost", i);
}

CASE(a_socket_tells_its_kind)
{
	int stream = new_socket(AF_INET6, SOCK_STREAM | SOCK_NONBLOCK);
	int datagram = new_socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC);

	CHECK_EQ(get_option(stream, SOL_SOCKET, SO_TYPE), SOCK_STREAM);
	CHECK_EQ(get_option(stream, SOL_SOCKET, SO_DOMAIN), AF_INET6);
	CHECK_EQ(get_option(stream, SOL_SOCKET, SO_PROTOCOL), IPPROTO_TCP);
	CHECK_EQ(get_option(datagram, SOL_SOCKET, SO_TYPE), SOCK_DGRAM);
	CHECK_EQ(get_option(datagram, SOL_SOCKET, SO_DOMAIN), AF_INET);
	CHECK_EQ(get_option(datagram, SOL_SOCKET, SO_PROTOCOL), IPPROTO_UDP);
}

CASE(only_a_listener_accepts_connections)
{
	struct pair pair = open_pair();

	CHECK_EQ(get_option(pair.listener, SOL_SOCKET, SO_ACCEPTCONN), 1);
	OK(get_option(pair.server, SOL_SOCKET, SO_ACCEPTCONN));
	OK(get_option(tcp_socket(), SOL_SOCKET, SO_ACCEPTCONN));
}

CASE(switches_start_off_and_read_back_as_one)
{
	int fd = tcp_socket();

	for (int i = 0; i < COUNT(settings); i++) {
		int level = settings[i].level, name = settings[i].name;

		if (settings[i].value != 1)
			continue;
		OK(get_option(fd, level, name));
		OK(set_option(fd, level, name, 256));
		CHECK_EQ(get_option(fd, level, name), 1);
		OK(set_option(fd, level, name, 0));
		OK(get_option(fd, level, name));
	}
}

CASE(options_survive_connect_and_pass_through_accept)
{
	struct pair pair = pair_of(listening(configured(tcp_socket())), configured(tcp_socket()));

	check_configured(pair.client);
	check_configured(pair.server);
	CHECK(talks(pair.client, pair.server));
}

CASE(options_can_be_set_on_a_connection_or_a_listener)
{
	struct pair pair = open_pair();

	check_configured(configured(pair.client));
	check_configured(configured(pair.server));
	check_configured(configured(pair.listener));
	CHECK(talks(pair.client, pair.server));
}

CASE(keepalive_times_are_positive)
{
	int names[] = { TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT }, fd = tcp_socket();

	for (int i = 0; i < COUNT(names); i++) {
		CHECK(get_option(fd, IPPROTO_TCP, names[i]) > 0);
		CHECK_ERRNO(set_option(fd, IPPROTO_TCP, names[i], 0), EINVAL);
	}
}

CASE(buffer_sizes_are_doubled)
{
	int names[] = { SO_RCVBUF, SO_SNDBUF }, fd = tcp_socket();

	for (int i = 0; i < COUNT(names); i++) {
		CHECK(get_option(fd, SOL_SOCKET, names[i]) > 0);
		OK(set_option(fd, SOL_SOCKET, names[i], 32768));
		CHECK_EQ(get_option(fd, SOL_SOCKET, names[i]), 65536);
	}
}

static int with_buffers(int size)
{
	int fd = tcp_socket();

	OK(set_option(fd, SOL_SOCKET, SO_RCVBUF, size));
	OK(set_option(fd, SOL_SOCKET, SO_SNDBUF, size));
	CHECK(get_option(fd, SOL_SOCKET, SO_RCVBUF) > 0 && get_option(fd, SOL_SOCKET, SO_SNDBUF) > 0);
	return fd;
}

CASE(extreme_buffer_sizes_are_brought_into_range)
{
	int sizes[] = { 0, 4099, INT32_MAX, -1 };

	for (int i = 0; i < COUNT(sizes); i++) {
		struct pair pair = pair_of(listening(with_buffers(sizes[i])), with_buffers(sizes[i]));

		CHECK(talks(pair.client, pair.server));
	}
}

/* The option starts as zeroes, reads back as it was set, and is inherited by accept. */
static void check_structure(int name, const void *value, socklen_t size)
{
	char zeroes[32] = { 0 }, read_back[32];
	socklen_t length = sizeof(read_back);
	int fd = tcp_socket();

	OK(net.getsockopt(fd, SOL_SOCKET, name, read_back, &length));
	CHECK(length == size && !memcmp(read_back, zeroes, size));
	CHECK_ERRNO(net.setsockopt(fd, SOL_SOCKET, name, value, size - 1), EINVAL);
	OK(net.setsockopt(fd, SOL_SOCKET, name, value, size));
	fd = pair_of(listening(fd), tcp_socket()).server;
	OK(net.getsockopt(fd, SOL_SOCKET, name, read_back, &length));
	CHECK(!memcmp(read_back, value, size));
}

CASE(linger_reads_back)
{
	check_structure(SO_LINGER, &(struct linger){ 1, 7 }, sizeof(struct linger));
}

CASE(timeouts_read_back)
{
	check_structure(SO_RCVTIMEO, &(struct timeval){ 70, 500000 }, sizeof(struct timeval));
	check_structure(SO_SNDTIMEO, &(struct timeval){ 90, 0 }, sizeof(struct timeval));
}

CASE(a_timeout_has_under_a_million_microseconds)
{
	struct timeval limit = { 0, 1000000 };

	CHECK_ERRNO(net.setsockopt(tcp_socket(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)), EDOM);
}

CASE(rcvlowat_holds_back_readiness)
{
	struct pair pair = open_pair();

	CHECK_EQ(get_option(pair.server, SOL_SOCKET, SO_RCVLOWAT), 1);
	deliver(pair.client, pair.server, "ab");
	OK(set_option(pair.server, SOL_SOCKET, SO_RCVLOWAT, 4));
	CHECK(stays_unreadable(pair.server));
	send_text(pair.client, "cd");
	CHECK(receives(pair.server, "abcd"));
}

CASE(uncorking_lets_data_out)
{
	struct pair pair = open_pair();

	OK(set_option(pair.client, IPPROTO_TCP, TCP_CORK, 1));
	CHECK_EQ(get_option(pair.client, IPPROTO_TCP, TCP_CORK), 1);
	send_text(pair.client, "held");
	OK(set_option(pair.client, IPPROTO_TCP, TCP_CORK, 0));
	CHECK(receives(pair.server, "held"));
}

static int tcp_state(int fd)
{
	struct tcp_info info;
	socklen_t length = sizeof(info);

	OK(net.getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length));
	CHECK_EQ(length, sizeof(info));
	return info.tcpi_state;
}

CASE(tcp_info_tells_the_state)
{
	struct pair pair = open_pair();

	CHECK_EQ(tcp_state(tcp_socket()), TCP_CLOSE);
	CHECK_EQ(tcp_state(pair.listener), TCP_LISTEN);
	CHECK_EQ(tcp_state(pair.server), TCP_ESTABLISHED);
	CHECK(get_option(pair.server, IPPROTO_TCP, TCP_MAXSEG) > 0);
	OK(net.shutdown(pair.client, SHUT_WR));
	OK(next_receive(pair.server));
	CHECK_EQ(tcp_state(pair.server), TCP_CLOSE_WAIT);
}

CASE(unknown_and_read_only_options_are_refused)
{
	int levels[] = { SOL_SOCKET, IPPROTO_TCP, IPPROTO_IP }, fd = tcp_socket(), value;
	socklen_t length = sizeof(value);

	for (int i = 0; i < COUNT(levels); i++) {
		CHECK_ERRNO(set_option(fd, levels[i], 9999, 1), ENOPROTOOPT);
		CHECK_ERRNO(net.getsockopt(fd, levels[i], 9999, &value, &length), ENOPROTOOPT);
	}
	CHECK_ERRNO(set_option(fd, SOL_SOCKET, SO_TYPE, SOCK_DGRAM), ENOPROTOOPT);
	CHECK_ERRNO(set_option(fd, SOL_SOCKET, SO_ERROR, 0), ENOPROTOOPT);
	CHECK_ERRNO(set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1), ENOPROTOOPT);
}

CASE(an_options_buffer_is_never_overrun)
{
	int fd = tcp_socket();
	char bytes[] = "########";
	socklen_t length = 2;

	CHECK_ERRNO(net.setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, bytes, 2), EINVAL);
	CHECK_ERRNO(net.setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, NULL, sizeof(int)), EFAULT);
	CHECK_ERRNO(net.getsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, bytes, NULL), EFAULT);
	OK(net.getsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, bytes, &length));
	CHECK(length == 2 && !memcmp(bytes, "\0\0######", 8));
	OK(net.getsockopt(fd, IPPROTO_TCP, TCP_INFO, bytes, &length));
	CHECK(length == 2 && !strcmp(bytes + 2, "######"));
}
