/* A connection that is on RDMA passes to another program, and no process stays behind for it. */
#include <spawn.h>

#include "said.h"
#include "support/transport.h"

static char *const no_preload[] = { NULL };

/* The shell moves the descriptor, where no preload sees it. */
static char *cat_command(int fd)
{
	CHECK(fd < 10);
	return (char *)formatted("exec /bin/cat <&%d >&%d", fd, fd);
}

static void become_cat(struct endpoint *end, size_t)
{
	execle("/bin/sh", "sh", "-c", cat_command(end->fd), NULL, no_preload);
	FAIL("exec");
}

static struct connection open_full_connection(void)
{
	struct connection ends = moved(open_workers_connection());

	fill_both_ways(ends);
	return ends;
}

/* The client has become an echo. What it had sent comes first, and then what it had not read. */
static struct connection check_echo(struct connection ends)
{
	struct endpoint *server = ends.server;

	run(server, get, in_flight(ends.client, server));
	server->received = ends.client->received;
	run(server, get, in_flight(server, server));
	return (struct connection){ server, NULL };
}

static void check_echo_ends(struct connection echoed)
{
	run(echoed.client, end_writing, 0);
	run(echoed.client, get_until_end, 0);
	OK(in_flight(echoed.client, echoed.client));
}

static void check_cat(struct connection ends)
{
	struct connection echoed = check_echo(ends);

	check_stays_on_tcp(echoed, 0);
	check_echo_ends(echoed);
}

CASE(by_exec)
{
	struct connection ends = open_full_connection();
	pid_t pid = pid_of(ends.client);
	char program[64] = "";

	begin(ends.client, become_cat, 0);

	struct connection echoed = check_echo(ends);

	CHECK(readlink(formatted("/proc/%d/exe", pid), program, sizeof(program) - 1) > 0);
	CHECK(!strcmp(basename(program), "cat"));
	check_stays_on_tcp(echoed, MOVE_AGAIN_MS);
	check_echo_ends(echoed);
	OK(reap(pid));
}

static void fork_cat(struct endpoint *end, size_t)
{
	IN_CHILD(become_cat(end, 0));
	OK(close(end->fd));
}

CASE(by_fork_and_exec)
{
	struct connection ends = open_full_connection();

	run(ends.client, fork_cat, 0);
	check_cat(ends);
}

static void vfork_cat(struct endpoint *end, size_t)
{
	const char *command = cat_command(end->fd);

	if (!vfork()) {
		execle("/bin/sh", "sh", "-c", command, NULL, no_preload);
		_exit(1);
	}
	OK(close(end->fd));
}

CASE(by_vfork_and_exec)
{
	struct connection ends = open_full_connection();

	run(ends.client, vfork_cat, 0);
	check_cat(ends);
}

static void spawn_cat(struct endpoint *end, size_t)
{
	posix_spawn_file_actions_t actions;
	pid_t child;

	CHECK(!fcntl(end->fd, F_SETFD, FD_CLOEXEC) && !posix_spawn_file_actions_init(&actions));
	for (int fd = STDIN_FILENO; fd <= STDOUT_FILENO; fd++)
		OK(posix_spawn_file_actions_adddup2(&actions, end->fd, fd));
	OK(posix_spawn(&child, "/bin/cat", &actions, NULL, (char *[]){ "cat", NULL }, no_preload));
	OK(close(end->fd));
}

CASE(by_the_file_actions_of_a_spawn)
{
	struct connection ends = open_full_connection();

	run(ends.client, spawn_cat, 0);
	check_cat(ends);
}

static void run_cat(struct endpoint *end, size_t)
{
	OK(unsetenv("LD_PRELOAD"));
	OK(system(cat_command(end->fd)));
	OK(close(end->fd));
}

CASE(by_system)
{
	struct connection ends = open_full_connection();

	begin(ends.client, run_cat, 0);
	check_cat(ends);
	finish(ends.client);
}

static void become_echo(struct endpoint *end, size_t)
{
	exec_again(end->fd, (const char *[]){ NULL });
}

CASE(it_moves_again_in_a_program_with_the_preload)
{
	if (role() >= 0) {
		echo(role());
		return;
	}

	struct connection ends = open_full_connection();

	begin(ends.client, become_echo, 0);
	check_echo_ends(moved(check_echo(ends)));
	OK(reap(pid_of(ends.client)));
}

CASE(it_moves_again_after_a_command_and_a_failed_exec)
{
	struct connection ends = moved(open_connection());

	fill_both_ways(ends);
	OK(system(":"));
	CHECK_ERRNO(execl("/nonexistent", "nothing", NULL), ENOENT);
	drain_both_ways(ends);
	moved(ends);
}

static void expect_late(struct endpoint *end, size_t)
{
	CHECK(receives(end->fd, "late"));
}

CASE(it_stays_on_tcp_while_a_program_without_the_preload_holds_it)
{
	struct connection ends = moved(open_connection());
	int go[2];
	pid_t shell;

	OK(pipe(go));

	char *arguments[] = { "sh", "-c", NULL, NULL };

	arguments[2] = (char *)formatted("read go <&%d; printf late >&%d", go[0], ends.client->fd);
	OK(posix_spawn(&shell, "/bin/sh", NULL, NULL, arguments, no_preload));
	check_stays_on_tcp(ends, MOVE_AGAIN_MS);
	begin(ends.server, expect_late, 0);
	CHECK_EQ(write(go[1], "\n", 1), 1);
	OK(reap(shell));
	finish(ends.server);
	round_trips(ends, 10);
}
