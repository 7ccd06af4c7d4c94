#include "peer.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "address.h"
#include "case.h"
#include "measure.h"

static void (*peer_body)(void);
static int line[2];
static _Thread_local int is_peer;
static pthread_t thread;
static pid_t child;

static void *run_peer(void *unused)
{
	is_peer = 1;
	peer_body();
	peer_meet();
	return unused;
}

void peer_start(void (*serve)(void))
{
	struct rlimit files;
	clockid_t clock;

	CHECK_EQ(getrlimit(RLIMIT_NOFILE, &files), 0);
	files.rlim_cur = files.rlim_max;
	CHECK_EQ(setrlimit(RLIMIT_NOFILE, &files), 0);
	CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, line), 0);
	/* The port follows from the process id, so it is fixed before there are two. */
	address_port();
	peer_body = serve;
	if (getenv("BENCH_THREADS")) {
		CHECK_EQ(pthread_create(&thread, NULL, run_peer, NULL), 0);
		return;
	}
	CHECK((child = fork()) >= 0);
	close(line[child ? 1 : 0]);
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		run_peer(NULL);
		exit(EXIT_SUCCESS);
	}
	CHECK_EQ(clock_getcpuclockid(child, &clock), 0);
	count_cpu_of(clock);
}

void peer_meet(void)
{
	char token = 0;

	if (!is_peer)
		expect_progress();
	CHECK_EQ(send(line[is_peer], &token, 1, MSG_NOSIGNAL), 1);
	CHECK_EQ(recv(line[is_peer], &token, 1, 0), 1);
}

void peer_finish(void)
{
	int status = 0;

	peer_meet();
	if (child)
		CHECK_EQ(waitpid(child, &status, 0), child);
	else
		CHECK_EQ(pthread_join(thread, NULL), 0);
	CHECK_EQ(status, 0);
}

static double kb_of(pid_t process, const char *file_name, const char *field)
{
	char path[64], line_of_file[256];
	double kb = -1;

	snprintf(path, sizeof(path), "/proc/%d/%s", process, file_name);

	FILE *file = fopen(path, "r");

	CHECK(file);
	while (kb < 0 && fgets(line_of_file, sizeof(line_of_file), file))
		if (!strncmp(line_of_file, field, strlen(field)))
			kb = atof(line_of_file + strlen(field));
	fclose(file);
	CHECK(kb >= 0);
	return kb;
}

static double kb_of_both(const char *file_name, const char *field)
{
	return kb_of(getpid(), file_name, field) + (child ? kb_of(child, file_name, field) : 0);
}

double resident_kb(void)
{
	return kb_of_both("smaps_rollup", "Rss:");
}

double pinned_kb(void)
{
	return kb_of_both("status", "VmPin:");
}
