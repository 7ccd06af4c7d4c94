/* A reset stays a reset, a clean end means that every byte arrived, and neither waits for the peer. */
#include <sys/pidfd.h>

#include "support/tracer.h"
#include "support/transport.h"

static void check_reset(struct endpoint *from, struct endpoint *to)
{
	run(from, put, 100);
	run(to, get, 100);
	run(from, abort_endpoint, 0);
	run(to, get_until_end, ECONNRESET);
}

CASE(a_reset_from_either_end)
{
	struct worker *server = worker_fork();
	struct connection ends = moved(connection_between(NULL, server));

	check_reset(ends.client, ends.server);
	ends = moved(connection_between(NULL, server));
	check_reset(ends.server, ends.client);
}

CASE(a_reset_after_a_fork)
{
	struct connection ends = moved(open_connection());

	OK(reap(IN_CHILD()));
	check_reset(ends.client, ends.server);
}

static struct connection with_client_in_child(void)
{
	struct connection ends = moved(open_connection());

	pass_to_child(ends.client, 0);
	OK(close(ends.client->fd));
	return ends;
}

CASE(a_reset_from_a_child)
{
	struct connection ends = with_client_in_child();

	check_reset(ends.client, ends.server);
}

CASE(a_reset_reaches_a_child)
{
	struct connection ends = with_client_in_child();

	check_reset(ends.server, ends.client);
}

CASE(a_reset_reaches_stdio)
{
	struct connection ends = moved(open_connection());
	char bytes[200];

	run(ends.server, put, 100);
	CHECK(becomes(ends.client->fd, POLLIN));

	FILE *stream = fdopen(ends.client->fd, "r");

	CHECK_EQ(fread(bytes, 1, 100, stream), 100);
	run(ends.server, abort_endpoint, 0);
	CHECK(!fread(bytes, 1, 100, stream) && ferror(stream) && errno == ECONNRESET);
	fclose(stream);
}

CASE(an_exit_with_bytes_unread_is_a_reset)
{
	struct connection ends = moved(open_connection());

	put(ends.client, 100);
	run(ends.server, get, 50);
	begin(ends.server, exit_process, 0);
	get_until_end(ends.client, ECONNRESET);
}

enum { BURST = 300, PIECE = 50 };

/* Small sends in a row may be merged, and so be waiting in the process. */
static void put_and_die(struct endpoint *end, size_t number)
{
	for (int i = 0; i < BURST; i++)
		put(end, PIECE);
	raise(number);
}

static void get_all_or_a_reset(struct endpoint *from, struct endpoint *to)
{
	char bytes[1 << 16];
	ssize_t got;

	for (; (got = read(to->fd, bytes, sizeof(bytes))) > 0; to->received += got)
		CHECK(!memcmp(bytes, pattern(to->received), got));
	CHECK(got ? errno == ECONNRESET : !in_flight(from, to));
}

CASE(a_killed_sender_never_leaves_a_short_stream_with_a_clean_end)
{
	struct connection ends = moved(open_connection());

	begin(ends.server, put_and_die, SIGKILL);
	CHECK_EQ(reap(pid_of(ends.server)), SIGKILL);
	get_all_or_a_reset(ends.server, ends.client);
}

CASE(nor_does_one_whose_buffers_are_full)
{
	struct connection ends = moved(open_connection());

	run(ends.server, put_until_full, 0);
	worker_kill(ends.server->user);
	get_all_or_a_reset(ends.server, ends.client);
}

/* A write of the preload's takes the error in the same way, if the reset arrives just before it. */
static struct connection killed_with_the_error_taken(step *last_step)
{
	struct connection ends = moved(open_workers_connection());
	int process = pidfd_open(pid_of(ends.client), 0), error = 0;

	worker_stop(ends.client->user);
	run(ends.server, last_step, 0);
	worker_kill(ends.server->user);

	/* A copy that no preload has seen. */
	int copy = pidfd_getfd(process, ends.client->fd, 0);

	WAIT_UNTIL(!getsockopt(copy, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) }) && error);
	worker_continue(ends.client->user);
	return ends;
}

CASE(nor_when_the_kernels_error_has_been_taken)
{
	run(killed_with_the_error_taken(put_until_full).client, get_until_end, ECONNRESET);
}

static void check_like_a_reset(struct endpoint *end, size_t)
{
	struct timeval limit = { 1, 1 };
	socklen_t size = sizeof(limit);

	CHECK(becomes(end->fd, POLLIN | POLLOUT | POLLRDHUP | POLLHUP | POLLERR));
	CHECK_EQ(wait_on_set(set_of(end->fd, EPOLLRDHUP)), EPOLLRDHUP | EPOLLHUP | EPOLLERR);
	CHECK_EQ(pending_error(end->fd), ECONNRESET);
	get_until_end(end, 0);
	CHECK_ERRNO(send(end->fd, "", 1, MSG_NOSIGNAL), EPIPE);
	OK(getsockopt(end->fd, SOL_SOCKET, SO_SNDTIMEO, &limit, &size));
	CHECK(!limit.tv_sec && !limit.tv_usec);
}

CASE(a_reset_whose_error_has_been_taken_shows_in_every_call)
{
	run(killed_with_the_error_taken(put).client, check_like_a_reset, 0);
}

CASE(a_reset_whose_error_has_been_taken_reaches_a_child)
{
	struct endpoint *end = killed_with_the_error_taken(put).client;

	run(end, pass_to_child, 0);
	run(end, check_like_a_reset, 0);
}

CASE(nor_for_a_reader_that_then_turns_to_stdio)
{
	struct connection ends = moved(open_connection());
	struct endpoint *client = ends.client;

	begin(ends.server, put_and_die, SIGKILL);
	CHECK_EQ(reap(pid_of(ends.server)), SIGKILL);

	FILE *stream = fdopen(client->fd, "r");

	for (int byte; (byte = getc(stream)) != EOF; client->received++)
		CHECK_EQ((char)byte, *pattern(client->received));
	CHECK(ferror(stream) || !in_flight(ends.server, client));
	fclose(stream);
}

/* The sender is gone before the reader, which may be stopped meanwhile, takes its first byte. */
static void check_last_bytes(step *leave, int status, bool is_reader_stopped)
{
	struct connection ends = moved(open_workers_connection());

	if (is_reader_stopped)
		worker_stop(ends.server->user);
	run(ends.client, put_until_full, 0);
	begin(ends.client, leave, 0);
	CHECK_EQ(reap(pid_of(ends.client)), status);
	worker_continue(ends.server->user);
	run(ends.server, get_until_end, 0);
	OK(in_flight(ends.client, ends.server));
}

CASE(exit_loses_nothing)
{
	check_last_bytes(exit_process, 0, false);
}

CASE(exit_loses_nothing_while_the_peer_is_stopped)
{
	check_last_bytes(exit_process, 0, true);
}

static void close_and_die(struct endpoint *end, size_t)
{
	OK(close(end->fd));
	raise(SIGKILL);
}

CASE(close_loses_nothing)
{
	check_last_bytes(close_and_die, SIGKILL, false);
}

CASE(close_loses_nothing_while_the_peer_is_stopped)
{
	check_last_bytes(close_and_die, SIGKILL, true);
}

static void shut_down_and_die(struct endpoint *end, size_t)
{
	end_writing(end, 0);
	raise(SIGKILL);
}

CASE(shutdown_loses_nothing_while_the_peer_is_stopped)
{
	check_last_bytes(shut_down_and_die, SIGKILL, true);
}

/* The reader's preload has just found nothing to do, and must not take that for news when it goes on. */
CASE(nor_if_it_is_stopped_just_after_a_wait)
{
	struct connection ends = moved(open_workers_connection());
	pid_t thread = on_rdma ? trace_preload(pid_of(ends.server)) : 0;

	if (thread)
		run_until_idle(thread);
	run(ends.client, put_until_full, 0);
	begin(ends.client, shut_down_and_die, 0);
	CHECK_EQ(reap(pid_of(ends.client)), SIGKILL);
	if (thread) {
		run_until_idle(thread);
		release(thread);
	}
	run(ends.server, get_until_end, 0);
	OK(in_flight(ends.client, ends.server));
}

static void exit_abruptly(struct endpoint *, size_t status)
{
	_exit(status);
}

CASE(an_abrupt_exit_loses_nothing)
{
	check_last_bytes(exit_abruptly, 0, false);
}

static void close_by_exec(struct endpoint *end, size_t)
{
	OK(fcntl(end->fd, F_SETFD, FD_CLOEXEC));
	execl("/bin/true", "true", NULL);
}

CASE(closing_by_exec_loses_nothing)
{
	check_last_bytes(close_by_exec, 0, false);
}

static void run_a_command_and_close(struct endpoint *end, size_t)
{
	OK(system(":"));
	close_and_die(end, 0);
}

CASE(close_loses_nothing_after_a_command)
{
	check_last_bytes(run_a_command_and_close, SIGKILL, false);
}

CASE(a_reader_that_comes_very_late_gets_everything)
{
	struct connection ends = moved(open_connection());

	run(ends.server, put_until_full, 0);
	begin(ends.server, exit_process, 0);
	OK(reap(pid_of(ends.server)));
	/* Longer than any of the preload's own time limits. */
	sleep(14);
	get_until_end(ends.client, 0);
	OK(in_flight(ends.server, ends.client));
}

CASE(a_childs_last_bytes_outlive_its_parent)
{
	struct connection ends = moved(open_workers_connection());
	struct worker *parent = ends.client->user;

	run(ends.client, put, 5000);
	run(ends.client, pass_to_child, 0);
	run(ends.client, put_until_full, 0);
	run(ends.client, close_endpoint, 0);
	worker_kill(parent);
	run(ends.server, get_until_end, 0);
	OK(in_flight(ends.client, ends.server));
}

CASE(both_ends_shut_down_at_once_with_full_buffers)
{
	struct connection ends = moved(open_connection());

	fill_both_ways(ends);
	begin(ends.server, end_writing, 0);
	end_writing(ends.client, 0);
	finish(ends.server);
	get_until_end(ends.client, 0);
	run(ends.server, get_until_end, 0);
	CHECK(!in_flight(ends.client, ends.server) && !in_flight(ends.server, ends.client));
}

CASE(a_close_at_any_stage_of_the_move_is_a_clean_end)
{
	struct worker *server = worker_fork();

	moved(connection_between(NULL, server));
	/* A connection is busy after 50 round trips. */
	for (int rounds = 48; rounds < 120; rounds += 1 + (rounds - 48) / 3) {
		struct connection ends = connection_between(NULL, server);
		struct endpoint *from = rounds % 2 ? ends.client : ends.server;
		struct endpoint *to = rounds % 2 ? ends.server : ends.client;

		round_trips(ends, rounds);
		run(from, put, 5000);
		run(from, close_endpoint, 0);
		run(to, get_until_end, 0);
		run(to, close_endpoint, 0);
		OK(in_flight(from, to));
	}
}
