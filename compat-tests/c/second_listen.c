/*
 * Preloaded into both ends of perftest, this lets the harness order two calls that perftest leaves
 * to chance. With -R the ends synchronise over a first connection. Only then does the server listen
 * for the second, which the client may already have asked for.
 */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>

struct rdma_cm_id;
struct rdma_conn_param;

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	static int calls;
	typeof(rdma_listen) *real = dlsym(RTLD_NEXT, "rdma_listen");
	int result = real(id, backlog);

	if (!result && ++calls == 2)
		fputs("listening again\n", stderr);
	return result;
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
	static int calls;
	typeof(rdma_connect) *real = dlsym(RTLD_NEXT, "rdma_connect");

	if (++calls == 2) {
		sigset_t release;
		int number;

		sigemptyset(&release);
		sigaddset(&release, SIGUSR1);
		pthread_sigmask(SIG_BLOCK, &release, NULL);
		fputs("waiting for SIGUSR1\n", stderr);
		sigwait(&release, &number);
	}
	return real(id, parameters);
}
