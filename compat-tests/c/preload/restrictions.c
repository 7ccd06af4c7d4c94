/* RDMA would ignore what restricts or steers a socket's packets, so such a socket stays on TCP. */
#include <linux/filter.h>

#include "support/transport.h"

static int set_key(int fd, union address peer)
{
	struct tcp_md5sig key = { .tcpm_keylen = 4, .tcpm_key = "test" };

	memcpy(&key.tcpm_addr, &peer, sizeof(peer));
	return setsockopt(fd, IPPROTO_TCP, TCP_MD5SIG, &key, sizeof(key));
}

static int set_filter(int fd, uint32_t kept_bytes)
{
	struct sock_filter verdict = BPF_STMT(BPF_RET | BPF_K, kept_bytes);
	struct sock_fprog program = { 1, &verdict };

	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
}

static int filter(int fd)
{
	return set_filter(fd, UINT32_MAX);
}

static int distance(int fd)
{
	return set_option(fd, IPPROTO_IP, IP_MINTTL, 2);
}

static int mark(int fd)
{
	return set_option(fd, SOL_SOCKET, SO_MARK, 7);
}

static int interface(int fd)
{
	const char *name = case_setting("COMPAT_NETDEV");

	return setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, name, strlen(name));
}

static int (*const restrictions[])(int fd) = { filter, distance, mark, interface };

static struct connection connection_of(struct pair pair)
{
	return (struct connection){ endpoint_of(pair.client), endpoint_of(pair.server) };
}

/* They are kept busy for as long as it takes a connection without restrictions to move, twice. */
static void check_all_stay_on_tcp(const struct connection *all, int count)
{
	for (int control = 0; control < 2; control++) {
		for (int i = 0; i < count; i++) {
			fprintf(stderr, "connection %d\n", i);
			check_stays_on_tcp(all[i], 0);
		}
		if (!control)
			open_moved_pair();
	}
}

CASE(on_a_client)
{
	struct connection all[COUNT(restrictions)];

	need_root();
	for (int i = 0; i < COUNT(all); i++) {
		int client = tcp_socket();

		OK(restrictions[i](client));
		all[i] = connection_of(pair_of(open_listener(), client));
	}
	check_all_stay_on_tcp(all, COUNT(all));
}

CASE(on_a_listener_by_another_process)
{
	struct connection all[COUNT(restrictions)];

	need_root();
	for (int i = 0; i < COUNT(all); i++) {
		int listener = open_listener();

		OK(reap(IN_CHILD(OK(restrictions[i](listener)))));
		all[i] = connection_of(pair_of(listener, tcp_socket()));
	}
	check_all_stay_on_tcp(all, COUNT(all));
}

CASE(on_a_connection_that_has_moved)
{
	struct connection all[COUNT(restrictions)];

	need_root();
	for (int i = 0; i < COUNT(all); i++) {
		all[i] = moved(connection_of(open_pair()));
		put(all[i].client, 5000);
		put(all[i].server, 5000);
		OK(restrictions[i](all[i].server->fd));
		drain_both_ways(all[i]);
	}
	check_all_stay_on_tcp(all, COUNT(all));
}

CASE(only_a_client_with_the_key_is_let_in)
{
	int listener = open_listener(), client = bound_socket(server_address(AF_INET), SOCK_STREAM);

	CHECK(!set_key(listener, server_address(AF_INET)) && !set_key(client, server_address(AF_INET)));

	int stranger = new_socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK);

	OK(bind_to(stranger, server_address(AF_INET)));
	CHECK_ERRNO(connect_to(stranger, local_name(listener)), EINPROGRESS);

	struct pair pair = pair_of(listener, client);
	struct connection ends = connection_of(pair);

	CHECK(same_address(peer_name(pair.server), local_name(client)));
	check_all_stay_on_tcp(&ends, 1);
	CHECK(stays_unreadable(listener) && !poll_one(stranger, POLLOUT, 0));
}

CASE(a_filter_keeps_every_client_out)
{
	int listener = open_listener();

	OK(set_filter(listener, 0));
	OK(poll_one(start_dialling(local_name(listener)), POLLOUT, 1500));
	CHECK(stays_unreadable(listener));
}
