/* A peer without the preload sees the program's bytes, and no others. */
#include "support/transport.h"

static const char *const no_preload[] = { "LD_PRELOAD", NULL };

static void check_exact_bytes(int fd, pid_t peer)
{
	struct connection ends = { endpoint_of(fd), NULL };
	struct endpoint *end = ends.client;

	check_stays_on_tcp(ends, 2 * MOVE_MS);
	for (int i = 0; i < 40; i++) {
		put(end, 50000);
		get(end, 50000);
	}
	CHECK_EQ(tcp_bytes_written(fd), end->sent);
	/* Neither may what would have been a return show. */
	OK(reap(IN_CHILD(ask(end, 1))));
	end_writing(end, 0);
	get_until_end(end, 0);
	CHECK(!in_flight(end, end) && tcp_bytes_written(fd) <= end->sent + 1);
	OK(reap(peer));
}

static void check_plain_server(void)
{
	if (role() >= 0) {
		echo(take(role()));
		return;
	}

	int listener = bound_socket(server_address(AF_INET), SOCK_STREAM);

	OK(UNSEEN(listen)(listener, 1));

	pid_t peer = IN_CHILD(exec_again(listener, no_preload));

	check_exact_bytes(dial(local_name(listener)), peer);
}

static void check_plain_client(void)
{
	if (role() >= 0) {
		echo(dial(local_name(role())));
		return;
	}

	int listener = open_listener();
	pid_t peer = IN_CHILD(exec_again(listener, no_preload));

	check_exact_bytes(take(listener), peer);
}

CASE(a_server)
{
	check_plain_server();
}

CASE(a_client)
{
	check_plain_client();
}

/* The harness sets RS_RDMA=eager for these. */
CASE(eager_with_a_server)
{
	check_plain_server();
}

CASE(eager_with_a_client)
{
	check_plain_client();
}

CASE(datagrams_are_the_kernels)
{
	struct pair pair = open_moved_pair();
	int ours = bound_socket(client_address(AF_INET), SOCK_DGRAM);
	int plain = bound_socket(server_address(AF_INET), SOCK_DGRAM);
	char bytes[4000];

	for (int i = 0; i < 200; i++) {
		CHECK_EQ(send_datagram(ours, plain, pattern(i), 3000), 3000);
		CHECK_EQ(UNSEEN(recv)(plain, bytes, sizeof(bytes), 0), 3000);
		CHECK(!memcmp(bytes, pattern(i), 3000));
	}
	CHECK(talks(pair.client, pair.server));
}
