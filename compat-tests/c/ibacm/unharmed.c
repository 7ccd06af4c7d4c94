/*
 * Debian's ibacm must outlive whatever the library does, and be left with no client. The harness
 * sets COMPAT_DAEMONS to its directory, and COMPAT_IBACM_MODE to its server_mode.
 */
#include <dirent.h>
#include <malloc.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "child.h"
#include "preload/adapter.h"
#include "preload/clock.h"
#include "said.h"
#include "tasks.h"

enum { SHORT_MS = 2 };

static pid_t daemon_id;
static int daemons_descriptors;

static int descriptors_of(pid_t process)
{
	DIR *directory = opendir(formatted("/proc/%d/fd", process));
	int count = 0;

	CHECK(directory);
	/* cppcheck-suppress readdirCalled */
	while (readdir(directory))
		count++;
	OK(closedir(directory));
	return count;
}

static bool is_unix(void)
{
	return !strcmp(case_setting("COMPAT_IBACM_MODE"), "unix");
}

static void check_alive(void)
{
	int status;

	if (waitpid(daemon_id, &status, WNOHANG))
		FAIL("ibacm has ended with status %#x", status);
}

/* It has nothing to do once it sleeps in select. */
static bool is_idle(void)
{
	char call[32] = "";
	int file = open(formatted("/proc/%d/syscall", daemon_id), O_RDONLY);

	check_alive();
	CHECK(read(file, call, sizeof(call) - 1) >= 0 && !close(file));
#ifdef SYS_select
	if (atoi(call) == SYS_select)
		return true;
#endif
	return atoi(call) == SYS_pselect6;
}

static void start_daemon(void)
{
	const char *directory = case_setting("COMPAT_DAEMONS");
	FILE *options = fopen("options", "w");

	CHECK(options);
	fprintf(options, "server_mode %s\nserver_port %d\nprovider_lib_path providers\n",
		case_setting("COMPAT_IBACM_MODE"), 10000 + getpid() % 20000);
	fputs("log_file stderr\nlock_file /run/ibacm.pid\n", options);
	CHECK(!fclose(options) && !mkdir("providers", 0700));
	OK(symlink(formatted("%s/libibacmp.so", directory), "providers/libibacmp.so"));
	daemon_id = fork();
	if (!daemon_id) {
		/* As from a shell. systemd would have it ignore the signal. */
		signal(SIGPIPE, SIG_DFL);
		setenv("LD_LIBRARY_PATH", directory, 1);
		execl(formatted("%s/ibacm", directory), "ibacm", "-P", "-O", "options", NULL);
		FAIL("cannot run ibacm");
	}
	WAIT_UNTIL(is_idle());
	OK(access(is_unix() ? "/run/ibacm.sock" : "/run/ibacm.port", F_OK));
	daemons_descriptors = descriptors_of(daemon_id);
	said_start("debug");
}

static void await_stop(void)
{
	int status;

	CHECK(waitpid(daemon_id, &status, WUNTRACED) == daemon_id && WIFSTOPPED(status));
}

static void stop_daemon(void)
{
	OK(kill(daemon_id, SIGSTOP));
	await_stop();
}

static void stop_before_answer(void)
{
	OK(close(creat(STOP_BEFORE_ANSWER, 0600)));
}

static long resolve(int timeout_ms)
{
	struct rdma_cm_id *id = cm_new_id("client", RDMA_PS_TCP);

	cm_resolve_addr(id, NULL, address_of_server(AF_INET));
	/* Newer kernels refuse a time-out of 0. */
	if (rdma_resolve_route(id, timeout_ms))
		CHECK(!timeout_ms && errno == EINVAL);
	else
		cm_expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	cm_free_id(id);
	return 0;
}

/* Lets the daemon go on. It must deal with what it was left, and then answer. */
static void expect_unharmed(void)
{
	OK(kill(daemon_id, SIGCONT));
	WAIT_UNTIL(is_idle() && descriptors_of(daemon_id) == daemons_descriptors);
	said_text();
	clock_set_latency(0);
	resolve(CM_TIMEOUT_MS);
	CHECK_TEXT(said_text(), "no route from ibacm: it answered status");
	WAIT_UNTIL(is_idle() && descriptors_of(daemon_id) == daemons_descriptors);
}

CASE(by_short_timeouts)
{
	start_daemon();
	clock_set_latency(CLOCK_NEVER);
	for (int i = 0; i < 20; i++) {
		resolve(i % 2 * SHORT_MS);
		said_text();
	}
	expect_unharmed();
}

static void time_out_often(void)
{
	for (int i = 0; i < 20; i++) {
		resolve(SHORT_MS);
		CHECK_TEXT(said_text(), "timed out");
	}
}

CASE(while_it_is_stopped)
{
	start_daemon();
	stop_daemon();
	clock_set_latency(CLOCK_NEVER);
	/* This also fills the allocator's caches, which count as memory in use. */
	time_out_often();

	int descriptors = descriptors_of(getpid());
	size_t memory = mallinfo2().uordblks;

	time_out_often();
	CHECK(mallinfo2().uordblks <= memory);
	CHECK_EQ(descriptors_of(getpid()), descriptors);
	expect_unharmed();
}

/* Returns once the daemon has stopped with an answer for the thread. */
static struct task *ask_in_a_thread(void)
{
	stop_before_answer();

	struct task *asker = task_start(resolve, CM_TIMEOUT_MS);

	WAIT_UNTIL(access(STOP_BEFORE_ANSWER, F_OK));
	return asker;
}

CASE(by_a_timeout_as_it_answers)
{
	start_daemon();

	struct task *asker = ask_in_a_thread();

	await_stop();
	clock_set_latency(CLOCK_NEVER);
	task_finish(asker);
	CHECK_TEXT(said_text(), "timed out");
	expect_unharmed();
}

CASE(by_a_cancelled_thread)
{
	start_daemon();

	struct task *asker = ask_in_a_thread();

	await_stop();
	OK(pthread_cancel(asker->thread));
	clock_set_latency(CLOCK_NEVER);
	OK(pthread_join(asker->thread, NULL));
	expect_unharmed();
}

static void exit_as_it_answers(void)
{
	ask_in_a_thread();
	exit(0);
}

static void exit_before_it_reads(void)
{
	task_start(resolve, CM_TIMEOUT_MS);
	WAIT_UNTIL(clock_waits() > 0);
	exit(0);
}

CASE(by_an_exit_with_a_question_open)
{
	start_daemon();
	CHECK(child_succeeds(exit_as_it_answers));
	await_stop();
	OK(kill(daemon_id, SIGCONT));
	WAIT_UNTIL(is_idle());
	stop_daemon();
	CHECK(child_succeeds(exit_before_it_reads));
	expect_unharmed();
}

static void exit_at_once(void)
{
	exit(0);
}

/* One child exits, which must not withdraw the question. The other keeps the socket open. */
CASE(by_a_fork_with_a_question_open)
{
	start_daemon();

	struct task *asker = ask_in_a_thread();

	await_stop();
	CHECK(child_succeeds(exit_at_once));
	if (!fork())
		_exit(pause());
	OK(kill(daemon_id, SIGCONT));
	task_finish(asker);
	CHECK_TEXT(said_text(), "it answered status");
	expect_unharmed();
}

CASE(by_the_doctor)
{
	start_daemon();
	stop_daemon();
	OK(system("env -u LD_PRELOAD -u LD_AUDIT \"$COMPAT_COMMAND\" doctor | grep 'ibacm.*timed out'"));
	expect_unharmed();
}
