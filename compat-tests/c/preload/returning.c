/*
 * What RDMA cannot carry brings a connection back to TCP. In most cases both directions are full
 * at that moment, so each end has unread bytes and unsent ones.
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include "support/transport.h"

static struct connection full(struct connection ends)
{
	fill_both_ways(moved(ends));
	return ends;
}

/* Without the preload's help, the client reads all that it has been sent. */
static void check_client_has_plain_tcp(struct connection ends)
{
	run(ends.client, get_unseen, in_flight(ends.server, ends.client));
	drain_both_ways(ends);
	CHECK(is_on_tcp(ends));
}

CASE(a_child_that_ignores_the_connection_changes_nothing)
{
	struct connection ends = moved(open_connection());
	size_t before = tcp_bytes_written(ends.client->fd);

	OK(reap(IN_CHILD()));
	OK(reap(IN_CHILD(close(ends.client->fd))));
	worker_fork();
	CHECK_EQ(is_on_rdma(ends), on_rdma);
	CHECK_EQ(tcp_bytes_written(ends.client->fd) == before, on_rdma);
}

CASE(a_child_borrows_it_and_it_moves_again_in_the_parent)
{
	struct connection ends = full(open_connection());

	OK(reap(IN_CHILD(get(ends.client, 5000))));
	drain_both_ways(ends);
	OK(reap(IN_CHILD(put(ends.client, 5000))));
	drain_both_ways(ends);
	moved(ends);
}

CASE(a_child_takes_it_over_and_it_moves_again_there)
{
	struct connection ends = full(open_connection());

	pass_to_child(ends.client, 0);
	OK(close(ends.client->fd));
	drain_both_ways(ends);
	moved(ends);
	CHECK_EQ(status_of(pid_of(ends.client), "VmPin") > 0, on_rdma);
}

CASE(parent_and_child_take_turns)
{
	struct connection ends = full(open_connection());
	struct worker *child = worker_fork();

	for (int turn = 1; turn <= 20; turn++) {
		ends.client->user = turn % 2 ? child : NULL;
		run(ends.client, get, 777);
	}
	drain_both_ways(ends);
	for (long turn = 0, until = now_ms() + MOVE_AGAIN_MS; now_ms() < until; turn++) {
		ends.client->user = turn % 2 ? child : NULL;
		CHECK(is_on_tcp(ends));
	}
}

static void echo_all(struct endpoint *end, size_t)
{
	echo(end->fd);
}

CASE(the_parent_reads_while_the_child_writes)
{
	struct connection ends = moved(open_connection());
	struct endpoint *client = ends.client;

	begin(ends.server, echo_all, 0);
	client->received = client->sent;
	put(client, 5000);

	pid_t child = IN_CHILD(for (int i = 0; i < 500; i++) put(client, 3000));

	get(client, 5000 + 500 * 3000);
	OK(reap(child));
}

CASE(parent_and_child_both_wait_and_each_gets_a_byte)
{
	struct connection ends = moved(open_connection());
	struct task *parent = task_block(receive_byte, ends.client->fd);
	pid_t child = IN_CHILD(CHECK_EQ(receive_byte(ends.client->fd), 1));

	usleep(QUIET_MS * 1000);
	run(ends.server, put, 2);
	CHECK_EQ(task_finish(parent), 1);
	OK(reap(child));
}

/* A worker moves the client's end, and then leaves it to a child. Returns the parent. */
static struct worker *fork_from_parent(struct connection ends)
{
	struct worker *parent = ends.client->user;

	run(full(ends).client, pass_to_child, 0);
	return parent;
}

CASE(the_parent_is_killed_before_the_childs_first_use)
{
	struct connection ends = open_workers_connection();

	worker_kill(fork_from_parent(ends));
	drain_both_ways(ends);
	moved(ends);
}

CASE(the_parent_is_killed_after_the_childs_first_use)
{
	struct connection ends = open_workers_connection();
	struct worker *parent = fork_from_parent(ends);

	run(ends.client, get, 1);
	worker_kill(parent);
	drain_both_ways(ends);
	round_trips(ends, 10);
}

CASE(the_childs_first_use_waits_for_a_parent_that_is_stopped)
{
	struct connection ends = open_workers_connection();
	struct worker *parent = fork_from_parent(ends);

	worker_stop(parent);
	begin(ends.client, get, 1);
	usleep(QUIET_MS * 1000);
	worker_continue(parent);
	finish(ends.client);
	drain_both_ways(ends);
	round_trips(ends, 100);
}

CASE(the_parent_exits_without_waiting_for_the_child)
{
	struct connection ends = open_workers_connection();
	struct endpoint parent = { .user = fork_from_parent(ends) };

	begin(&parent, exit_process, 0);
	OK(reap(parent.user->pid));
	drain_both_ways(ends);
	round_trips(ends, 10);
}

static void become_daemon(struct endpoint *, size_t)
{
	OK(daemon(1, 1));
}

CASE(a_daemon_goes_into_the_background)
{
	struct connection ends = full(open_workers_connection());

	run(ends.client, become_daemon, 0);
	OK(reap(pid_of(ends.client)));
	drain_both_ways(ends);
	round_trips(ends, 10);
}

/* Passes the endpoint's descriptor through a Unix socket. */
static struct msghdr *rights_message(int **fd)
{
	static _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	static char byte;
	static struct iovec part = { &byte, 1 };
	static struct msghdr message = { NULL, 0, &part, 1, control, sizeof(control), 0 };
	struct cmsghdr *header = CMSG_FIRSTHDR(&message);

	*header = (struct cmsghdr){ CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
	*fd = (int *)CMSG_DATA(header);
	return &message;
}

static void receive_descriptor(struct endpoint *end, size_t through)
{
	int *fd;

	CHECK_EQ(recvmsg(through, rights_message(&fd), 0), 1);
	end->fd = *fd;
}

CASE(it_passes_through_a_unix_socket)
{
	int through[2], *fd;

	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, through));

	struct worker *receiver = worker_fork();
	struct connection ends = full(open_connection());
	struct msghdr *message = rights_message(&fd);

	*fd = ends.client->fd;
	CHECK(sendmsg(through[0], message, 0) == 1 && !close(*fd));
	ends.client->user = receiver;
	run(ends.client, receive_descriptor, through[1]);
	check_client_has_plain_tcp(ends);
	moved(ends);
}

CASE(stdio_reads_and_writes_it)
{
	struct connection ends = full(open_connection());
	struct endpoint *client = ends.client;
	FILE *in = fdopen(client->fd, "r"), *out = fdopen(dup(client->fd), "w");

	CHECK(in && out);
	for (; in_flight(ends.server, client); client->received++)
		CHECK_EQ((char)getc_unlocked(in), *pattern(client->received));
	drain_both_ways(ends);
	CHECK(fwrite(pattern(client->sent), 5000, 1, out) && !fflush(out));
	client->sent += 5000;
	drain_both_ways(ends);
	check_stays_on_tcp(ends, MOVE_AGAIN_MS);
}

CASE(dprintf_writes_behind_what_was_sent)
{
	struct connection ends = moved(open_connection());

	put(ends.client, 5000);
	CHECK_EQ(dprintf(ends.client->fd, "%c", *pattern(ends.client->sent++)), 1);
	put(ends.client, 5000);
	drain_both_ways(ends);
}

CASE(it_becomes_standard_input)
{
	struct connection ends = full(open_connection());

	CHECK_EQ(dup2(ends.client->fd, STDIN_FILENO), STDIN_FILENO);
	check_client_has_plain_tcp(ends);
}

CASE(splice_reads_and_writes_it)
{
	struct connection ends = moved(open_connection());
	struct endpoint *client = ends.client, pipe_end = { .received = client->received };
	int pipes[2];

	OK(pipe(pipes));
	pipe_end.fd = pipes[0];
	put(client, 5000);
	run(ends.server, put, 5000);
	for (ssize_t got; in_flight(ends.server, client); client->received += got) {
		CHECK((got = splice(client->fd, NULL, pipes[1], NULL, 5000, 0)) > 0);
		get(&pipe_end, got);
	}
	CHECK_EQ(write(pipes[1], pattern(client->sent), 100), 100);
	CHECK_EQ(splice(pipes[0], NULL, client->fd, NULL, 100, 0), 100);
	client->sent += 100;
	drain_both_ways(ends);
}

static void get_urgent_byte(struct endpoint *end, size_t before)
{
	char byte = 0;
	int at_mark = 0;

	CHECK(becomes(end->fd, POLLPRI));
	CHECK(recv(end->fd, &byte, 1, MSG_OOB) == 1 && byte == '!');
	get(end, before);
	CHECK(!ioctl(end->fd, SIOCATMARK, &at_mark) && at_mark);
}

CASE(urgent_data_keeps_its_place)
{
	struct connection ends = moved(open_connection());

	put(ends.client, 5000);
	run(ends.server, put, 5000);
	CHECK_EQ(send(ends.client->fd, "!", 1, MSG_OOB), 1);
	put(ends.client, 5000);
	run(ends.server, get_urgent_byte, 5000);
	drain_both_ways(ends);
	CHECK(is_on_tcp(ends));
}

CASE(a_send_without_a_copy_is_completed)
{
	struct connection ends = open_connection();
	struct endpoint *client = ends.client;

	OK(set_option(client->fd, SOL_SOCKET, SO_ZEROCOPY, 1));
	OK(set_option(client->fd, IPPROTO_TCP, TCP_INQ, 1));
	/* The options alone are no obstacle. */
	put(moved(ends).client, 5000);
	CHECK_EQ(send(client->fd, pattern(client->sent), 5000, MSG_ZEROCOPY), 5000);
	client->sent += 5000;
	drain_both_ways(ends);
	CHECK(becomes(client->fd, POLLERR));
	CHECK(recvmsg(client->fd, &(struct msghdr){ 0 }, MSG_ERRQUEUE) >= 0);
}

CASE(input_raises_sigio)
{
	struct connection ends = moved(open_connection());
	sigset_t input;

	CHECK(!sigemptyset(&input) && !sigaddset(&input, SIGIO));
	OK(sigprocmask(SIG_BLOCK, &input, NULL));
	CHECK(!fcntl(ends.client->fd, F_SETOWN, getpid()) && !fcntl(ends.client->fd, F_SETFL, O_ASYNC));
	run(ends.server, put, 1);
	CHECK_EQ(sigtimedwait(&input, NULL, &(struct timespec){ PATIENCE_MS / 1000, 0 }), SIGIO);
	check_client_has_plain_tcp(ends);
}

CASE(the_process_confines_itself_with_seccomp)
{
	struct connection ends = full(open_connection());
	struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);

	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 1, &allow }));
	check_client_has_plain_tcp(ends);
}

CASE(the_process_becomes_another_user)
{
	need_root();

	struct connection ends = full(open_connection());

	CHECK(!setgid(NOBODY) && !setuid(NOBODY));
	drain_both_ways(ends);
	/* Only a guest is sure to let this user open the device. */
	if (getenv("COMPAT_DISPOSABLE"))
		moved(ends);
}

CASE(the_process_changes_user_and_back)
{
	need_root();

	struct connection ends = full(open_connection());

	OK(seteuid(NOBODY));
	get(ends.client, 5000);
	OK(seteuid(0));
	drain_both_ways(ends);
	moved(ends);
}

CASE(a_reader_that_pauses_loses_nothing)
{
	struct connection ends = moved(open_workers_connection());
	size_t before = ends.client->sent;

	begin(ends.client, put, 2 * PATTERN_SPAN);
	WAIT_UNTIL(!status_of(pid_of(ends.client), "VmPin"));
	run(ends.server, get, 2 * PATTERN_SPAN);
	finish(ends.client);
	CHECK_EQ(ends.client->sent - before, 2 * PATTERN_SPAN);
	moved(ends);
}

static void leave_for_stdio(struct endpoint *end, size_t at_ms)
{
	while (now_ms() < (long)at_ms)
		;
	CHECK(fdopen(end->fd, "r+"));
}

static void check_both_have_plain_tcp(struct connection ends)
{
	begin(ends.client, get_unseen, in_flight(ends.server, ends.client));
	run(ends.server, get_unseen, in_flight(ends.client, ends.server));
	finish(ends.client);
	CHECK(is_on_tcp(ends));
}

CASE(both_ends_leave_at_once)
{
	struct worker *client = worker_fork(), *server = worker_fork();

	for (int round = 0; round < 4; round++) {
		struct connection ends = full(connection_between(client, server));
		long moment = now_ms() + 20;

		begin(ends.client, leave_for_stdio, moment);
		run(ends.server, leave_for_stdio, moment);
		finish(ends.client);
		check_both_have_plain_tcp(ends);
	}
}

CASE(an_end_leaves_before_it_has_heard_that_the_other_has)
{
	struct connection ends = full(open_workers_connection());

	worker_stop(ends.server->user);
	begin(ends.server, leave_for_stdio, 0);
	begin(ends.client, leave_for_stdio, 0);
	usleep(400000);
	worker_continue(ends.server->user);
	finish(ends.client);
	finish(ends.server);
	check_both_have_plain_tcp(ends);
}
