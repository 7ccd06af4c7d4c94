/*
 * Preloaded into both ends of a program, this holds each one's first rdma_disconnect until the
 * harness has seen both come to it. A receive can complete before its acknowledgement has left, and
 * a disconnect then suppresses that. The sender waits for its completion, on Soft-RoCE for ever.
 */
#include <dlfcn.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>

struct rdma_cm_id;

static sem_t released;

/* A handler, since any of the program's threads may get the signal. */
static void release(int number)
{
	(void)number;
	sem_post(&released);
}

int rdma_disconnect(struct rdma_cm_id *id)
{
	static int calls;
	typeof(rdma_disconnect) *real = dlsym(RTLD_NEXT, "rdma_disconnect");

	if (++calls == 1) {
		sem_init(&released, 0, 0);
		signal(SIGUSR2, release);
		fputs("waiting for SIGUSR2\n", stderr);
		while (sem_wait(&released))
			continue;
	}
	return real(id);
}
