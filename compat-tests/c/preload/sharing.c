/* Listeners and connections that pass to another process. */
#include <spawn.h>

#include "support/family.h"

CASE(a_forked_child_takes_a_connection_with_its_early_bytes)
{
	struct pair pair = open_pair();
	union address client = local_name(pair.client);

	deliver(pair.client, pair.server, "early");
	pid_t child = IN_CHILD(close(pair.client);
			       CHECK(same_address(peer_name(pair.server), client));
			       echo(pair.server));

	OK(close(pair.server));
	CHECK(receives(pair.client, "early") && is_echoed(pair.client));
	OK(reap(child));
}

CASE(parent_and_child_write_in_turn)
{
	struct pair pair = open_pair();

	send_text(pair.server, "one ");
	OK(reap(IN_CHILD(send_text(pair.server, "two "))));
	send_text(pair.server, "three");
	OK(close(pair.server));
	CHECK(receives(pair.client, "one two three"));
	OK(next_receive(pair.client));
}

CASE(a_child_that_ignores_a_connection_does_not_disturb_it)
{
	struct pair pair = open_pair();

	OK(reap(IN_CHILD(close(pair.server))));
	OK(system("true"));
	CHECK(talks(pair.client, pair.server));
	pair = pair_of(pair.listener, tcp_socket());
	CHECK(talks(pair.client, pair.server));
}

CASE(a_socket_that_a_child_connects_is_connected_in_the_parent)
{
	int listener = open_listener(), client = tcp_socket();

	OK(reap(IN_CHILD(OK(connect_to(client, local_name(listener))))));
	CHECK(talks(client, accept(listener, NULL, NULL)));
}

/* The program has no preload. */
static void become_cat(int fd)
{
	CHECK(dup2(fd, STDIN_FILENO) == STDIN_FILENO && dup2(fd, STDOUT_FILENO) == STDOUT_FILENO);
	closefrom(3);
	execle("/bin/cat", "cat", NULL, (char *[]){ NULL });
	FAIL("exec");
}

CASE(an_executed_child_takes_a_connection)
{
	struct pair pair = open_pair();
	pid_t child = IN_CHILD(become_cat(pair.server));

	OK(close(pair.server));
	CHECK(is_echoed(pair.client));
	OK(reap(child));
}

CASE(a_spawned_child_takes_a_connection)
{
	struct pair pair = open_pair();
	posix_spawn_file_actions_t actions;
	pid_t child;

	CHECK(!fcntl(pair.server, F_SETFD, FD_CLOEXEC) && !fcntl(pair.client, F_SETFD, FD_CLOEXEC));
	OK(posix_spawn_file_actions_init(&actions));
	for (int fd = STDIN_FILENO; fd <= STDOUT_FILENO; fd++)
		OK(posix_spawn_file_actions_adddup2(&actions, pair.server, fd));
	OK(posix_spawn(&child, "/bin/cat", &actions, NULL, (char *[]){ "cat", NULL }, environ));
	OK(close(pair.server));
	CHECK(is_echoed(pair.client));
	OK(reap(child));
}

/* A peer's connection must echo, and the peer exit with 0. */
static void check_peer(void (*body)(int fd))
{
	struct peer peer = peer_fork(body);

	CHECK(is_echoed(peer_accept(peer)));
	peer_await_exit(peer);
}

CASE(a_connection_outlives_exec)
{
	check_peer(become_cat);
}

static void leave_to_child(int fd)
{
	IN_CHILD(usleep(100000); echo(fd));
	exit(0);
}

CASE(a_connection_outlives_the_parents_exit)
{
	check_peer(leave_to_child);
}

static void echo_as_daemon(int fd)
{
	OK(daemon(1, 1));
	echo(fd);
	exit(0);
}

CASE(a_connection_outlives_daemon)
{
	check_peer(echo_as_daemon);
}

static void send_and_vanish(int fd)
{
	send_pattern(fd, 100000);
	_exit(0);
}

CASE(bytes_outlive_an_abrupt_exit)
{
	struct peer peer = peer_fork(send_and_vanish);
	int fd = peer_accept(peer);

	CHECK(receives_pattern(fd, 100000));
	OK(next_receive(fd));
	peer_await_exit(peer);
}

/* Sends `fd` through a Unix socket, or receives one if it is negative. */
static int pass(int through, int fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = "";
	struct msghdr message = { NULL, 0, &(struct iovec){ &(char){ 0 }, 1 }, 1,
				  control, sizeof(control), 0 };
	struct cmsghdr *header = CMSG_FIRSTHDR(&message);

	*header = (struct cmsghdr){ CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(header), &fd, sizeof(fd));
	CHECK_EQ(fd < 0 ? recvmsg(through, &message, 0) : sendmsg(through, &message, 0), 1);
	memcpy(&fd, CMSG_DATA(header), sizeof(fd));
	return fd;
}

CASE(a_connection_passes_through_a_unix_socket)
{
	int ends[2];

	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	pid_t child = IN_CHILD(echo(pass(ends[1], -1)));
	struct pair pair = open_pair();

	OK(close(pass(ends[0], pair.server)));
	CHECK(is_echoed(pair.client));
	OK(reap(child));
}

/* Echoes one client, which it awaits in `set` if there is one. */
static void work(int listener, int set)
{
	if (set >= 0)
		CHECK_EQ(wait_on_set(set), EPOLLIN);

	int fd = accept(listener, NULL, NULL);

	CHECK(fd >= 0 && !close(listener));
	echo(fd);
}

/* Until a worker has the RDMA port, a client may take TCP or be relayed. */
static void await_port_elsewhere(int listener)
{
	char command[128];

	/* Or the command would inherit it, which by itself frees the port. */
	OK(fcntl(listener, F_SETFD, FD_CLOEXEC));
	snprintf(command, sizeof(command),
		 "rdma resource show cm_id | grep 'LISTEN.*:%d\\>' | grep -qv 'pid %d '",
		 ntohs(local_name(listener).in.sin_port), getpid());
	WAIT_UNTIL(!on_rdma || !system(command));
}

static void check_worker(pid_t worker, int listener)
{
	await_port_elsewhere(listener);

	int client = dial(local_name(listener));

	check_transport(client);
	CHECK(is_echoed(client));
	OK(reap(worker));
}

CASE(workers_serve_the_masters_listener_one_after_another)
{
	int listener = open_listener();

	check_worker(IN_CHILD(work(listener, -1)), listener);
	check_worker(IN_CHILD(geteuid() || !setuid(65534) ? work(listener, set_of(listener, EPOLLIN)) :
							     FAIL("setuid")),
		     listener);
}

CASE(a_worker_waits_in_the_masters_set)
{
	int listener = open_listener(), set = set_of(listener, EPOLLIN);

	check_worker(IN_CHILD(work(listener, set)), listener);
}

CASE(a_client_that_came_before_the_worker_is_served)
{
	int listener = open_listener(), client = dial(local_name(listener));
	pid_t worker = IN_CHILD(close(client); work(listener, -1));

	check_transport(client);
	OK(close(listener));
	CHECK(is_echoed(client));
	OK(reap(worker));
}

static void greet(int listener, int count)
{
	for (int i = 0; i < count; i++)
		send_text(accept(listener, NULL, NULL), "hello");
}

/* The worker's first accept takes the port from the master, while the clients are connecting. */
CASE(no_client_is_lost_while_the_port_passes)
{
	for (int round = 0; round < 12; round++) {
		int listener = open_listener(), clients[4];
		pid_t worker = IN_CHILD(greet(listener, COUNT(clients)));

		for (int i = 0; i < COUNT(clients); i++)
			clients[i] = dial(local_name(listener));
		for (int i = 0; i < COUNT(clients); i++) {
			CHECK(receives(clients[i], "hello"));
			OK(close(clients[i]));
		}
		OK(reap(worker));
		OK(close(listener));
	}
}

CASE(a_busy_worker_leaves_clients_to_the_others)
{
	int listener = open_listener(), clients[3];

	for (int i = 0; i < COUNT(clients); i++)
		IN_CHILD(echo(accept(listener, NULL, NULL)));
	for (int i = 0; i < COUNT(clients); i++) {
		clients[i] = dial(local_name(listener));
		send_text(clients[i], "hello");
		CHECK(receives(clients[i], "hello"));
	}
}
