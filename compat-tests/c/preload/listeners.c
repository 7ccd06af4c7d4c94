/* Listeners, ports and options are the kernel's. */
#include "support/transport.h"

enum { WORKERS = 4 };

/* Tells each client who serves it, and then echoes. */
static void work(int listener)
{
	for (;;) {
		int fd = accept(listener, NULL, NULL);

		CHECK_EQ(write(fd, &(pid_t){ getpid() }, sizeof(pid_t)), sizeof(pid_t));
		echo(fd);
		OK(close(fd));
	}
}

static pid_t worker_of(int client)
{
	pid_t pid;

	CHECK_EQ(recv(client, &pid, sizeof(pid), MSG_WAITALL), sizeof(pid));
	return pid;
}

CASE(each_worker_serves_a_client_and_a_death_touches_no_other)
{
	int listener = open_listener(), clients[3];
	pid_t workers[COUNT(clients)];

	for (int i = 0; i < COUNT(clients); i++)
		IN_CHILD(work(listener));
	/* A worker that has a client takes no other, so each of these needs its own. */
	for (int i = 0; i < COUNT(clients); i++) {
		workers[i] = worker_of(clients[i] = dial(local_name(listener)));
		move_echoed(clients[i]);
		CHECK_EQ(status_of(workers[i], "VmPin") > 0, on_rdma);
	}
	CHECK(!kill(workers[0], SIGKILL) && reap(workers[0]) == SIGKILL);
	CHECK(is_cut_off(clients[0]));
	for (int i = 1; i < COUNT(clients); i++)
		move_echoed(clients[i]);
}

static int sharing_listener(union address address)
{
	int fd = tcp_socket();

	CHECK(!set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1) && !bind_to(fd, address) && !listen(fd, 16));
	return fd;
}

CASE(reuseport_spreads_the_clients)
{
	union address address = server_address(AF_INET);
	pid_t workers[WORKERS];
	int unserved = WORKERS;

	for (int i = 0; i < WORKERS; i++) {
		int listener = sharing_listener(address);

		address = local_name(listener);
		workers[i] = IN_CHILD(work(listener));
		OK(close(listener));
	}
	/* By chance alone, a worker would be left out once in 10^24 runs. */
	for (int i = 0; i < 200 && unserved; i++) {
		int client = dial(address);
		pid_t worker = worker_of(client);

		for (int j = 0; j < WORKERS; j++) {
			unserved -= workers[j] == worker;
			workers[j] = workers[j] == worker ? 0 : workers[j];
		}
		OK(close(client));
	}
	OK(unserved);
}

CASE(a_listener_on_the_address_wins_over_one_on_the_wildcard)
{
	int wildcard = sharing_listener(wildcard_address(AF_INET));
	int plain = UNSEEN(socket)(AF_INET, SOCK_STREAM, 0);
	union address address = at_port_of(server_address(AF_INET), wildcard);

	OK(UNSEEN(setsockopt)(plain, SOL_SOCKET, SO_REUSEPORT, &(int){ 1 }, sizeof(int)));
	CHECK(!UNSEEN(bind)(plain, &address.any, size_of(address)) && !UNSEEN(listen)(plain, 1));

	int client = dial(address);

	CHECK(talks(client, take(plain)) && stays_unreadable(wildcard));
}

CASE(a_clients_port_stays_taken)
{
	struct connection ends = moved(open_connection());

	CHECK_ERRNO(bind_to(tcp_socket(), ends.client->local), EADDRINUSE);
}

static void set_and_read_options(struct endpoint *end, size_t seconds)
{
	OK(set_option(end->fd, IPPROTO_TCP, TCP_KEEPIDLE, seconds));
	OK(set_option(end->fd, IPPROTO_TCP, TCP_NODELAY, 1));
	CHECK_EQ(get_option(end->fd, IPPROTO_TCP, TCP_KEEPIDLE), seconds);
}

CASE(options_are_shared_with_a_child)
{
	struct connection ends = moved(open_connection());
	int fd = ends.client->fd, seconds = 0;

	set_and_read_options(ends.client, 7);
	OK(UNSEEN(getsockopt)(fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, &(socklen_t){ sizeof(int) }));
	CHECK_EQ(seconds, 7);
	OK(reap(IN_CHILD(put(ends.client, 1); set_and_read_options(ends.client, 9))));
	CHECK(get_option(fd, IPPROTO_TCP, TCP_KEEPIDLE) == 9 && get_option(fd, IPPROTO_TCP, TCP_NODELAY));
	drain_both_ways(ends);
}

CASE(the_linger_option_stays_the_programs)
{
	struct connection ends = moved(open_connection());
	struct linger seen = { -1, -1 }, wanted = { 1, 30 };
	socklen_t length = sizeof(seen);
	int fd = ends.client->fd;

	CHECK(!getsockopt(fd, SOL_SOCKET, SO_LINGER, &seen, &length) && !seen.l_onoff);
	OK(setsockopt(fd, SOL_SOCKET, SO_LINGER, &wanted, length));
	CHECK(!getsockopt(fd, SOL_SOCKET, SO_LINGER, &seen, &length) && !memcmp(&seen, &wanted, length));
	OK(reap(IN_CHILD(put(ends.client, 1))));
	OK(UNSEEN(getsockopt)(fd, SOL_SOCKET, SO_LINGER, &seen, &length));
	CHECK(!memcmp(&seen, &wanted, length));
}

CASE(a_fork_during_connect_makes_no_second_connection)
{
	int listener = open_listener();

	for (int i = 0; i < 12; i++) {
		int client = start_dialling(local_name(listener));

		usleep(i * 200);
		OK(reap(IN_CHILD()));

		int server = take(listener);

		CHECK(becomes(client, POLLOUT) && talks(client, server));
		CHECK(!close(client) && !close(server));
	}
	CHECK(stays_unreadable(listener));
}

CASE(a_socket_that_a_child_connects_is_connected_in_the_parent)
{
	int listener = open_listener(), client = tcp_socket();

	OK(reap(IN_CHILD(OK(connect_to(client, local_name(listener))))));

	int server = take(listener);

	CHECK(talks(client, server));
	round_trips((struct connection){ endpoint_of(client), endpoint_of(server) }, 200);
}

CASE(a_connection_moves_from_a_listener_that_came_through_exec)
{
	if (role() >= 0) {
		echo(take(role()));
		return;
	}

	int listener = open_listener();
	pid_t server = IN_CHILD(exec_again(listener, (const char *[]){ NULL }));
	int client = dial(local_name(listener));

	move_echoed(client);
	OK(close(client));
	OK(reap(server));
}
