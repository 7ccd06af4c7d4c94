/*
 * The way into the kernel, and its end. Neither rxe nor siw can disassociate, but the last close
 * of a context's file destroys its objects in the same way. So the peer sees the QPs vanish, and
 * the completion channels really poll as errors.
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shim.h"

enum { MAX_CONTEXTS = 64 };

atomic_bool is_disassociated;
_Thread_local int verb_depth;

static pthread_rwlock_t verbs_in_progress = PTHREAD_RWLOCK_INITIALIZER;
static struct ibv_context *_Atomic contexts[MAX_CONTEXTS];

int enter_verb(enum verb_cost cost)
{
	if (verb_depth++)
		return 0;
	pthread_rwlock_rdlock(&verbs_in_progress);
	if (is_disassociated)
		return EIO;
	if (cost == IN_FIRMWARE)
		sleep_us(personality->delay_us.control);
	return 0;
}

void leave_verb(const int *error)
{
	(void)error;
	if (!--verb_depth)
		pthread_rwlock_unlock(&verbs_in_progress);
}

void watch_context(struct ibv_context *context)
{
	for (int i = 0; i < MAX_CONTEXTS; i++) {
		struct ibv_context *none = NULL;

		if (atomic_compare_exchange_strong(&contexts[i], &none, context))
			return;
	}
	broken_rule("the model holds only %d contexts", MAX_CONTEXTS);
}

void unwatch_context(const struct ibv_context *context)
{
	pthread_rwlock_rdlock(&verbs_in_progress);
	for (int i = 0; i < MAX_CONTEXTS; i++)
		if (contexts[i] == context)
			contexts[i] = NULL;
	pthread_rwlock_unlock(&verbs_in_progress);
}

static void collect(struct qp *qp, const void *unused)
{
	(void)unused;
	collect_for_qp(qp);
}

/* Each mapping of a queue holds the file open. */
static void unmap_queues(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512];
	unsigned long start, end;

	if (!maps)
		broken_rule("the model cannot read /proc/self/maps");
	while (fgets(line, sizeof(line), maps)) {
		if (!strstr(line, "/infiniband/uverbs") || sscanf(line, "%lx-%lx", &start, &end) != 2)
			continue;
		/* cppcheck-suppress leakReturnValNotUsed */
		if (mmap((void *)start, end - start, PROT_READ | PROT_WRITE,
			 MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
			broken_rule("the model cannot replace a queue");
	}
	fclose(maps);
}

void driver_disassociate(void)
{
	int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);

	if (!personality->disassociates)
		broken_rule("%s does not disassociate its users", personality->name);
	pthread_rwlock_wrlock(&verbs_in_progress);
	for_each_qp(collect, NULL);
	is_disassociated = true;
	/* This takes each CQ's lock, and so waits for the posts and polls that have begun. */
	for_each_qp(collect, NULL);
	unmap_queues();
	for (int i = 0; i < MAX_CONTEXTS; i++)
		if (contexts[i] && dup3(nothing, contexts[i]->cmd_fd, O_CLOEXEC) < 0)
			broken_rule("the model cannot close a context");
	pthread_rwlock_unlock(&verbs_in_progress);
	close(nothing);
}
