#include "peer.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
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

static double resident_kb_of(pid_t process)
{
	char path[64];
	double kb = 0;

	snprintf(path, sizeof(path), "/proc/%d/smaps_rollup", process);

	FILE *file = fopen(path, "r");

	CHECK(file);
	CHECK_EQ(fscanf(file, "%*[^\n] Rss: %lf", &kb), 1);
	fclose(file);
	return kb;
}

double resident_kb(void)
{
	return resident_kb_of(getpid()) + (child ? resident_kb_of(child) : 0);
}
