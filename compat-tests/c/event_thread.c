/*
 * Preloaded into rping, this holds rdma_destroy_event_channel until the event thread sleeps on the
 * channel again. Before rdma-core 59 rping never stops that thread. If its next rdma_get_cm_event
 * comes too late, the call fails and rping exits with 255.
 */
#include <dlfcn.h>
#include <glob.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The start of struct rdma_event_channel. The old system's compiler has no rdma_cma.h. */
struct channel {
	int fd;
};

/* It is empty if the thread has ended. */
static void read_line(const char *thread, const char *name, char *line, int size)
{
	char path[128];

	snprintf(path, sizeof(path), "%s/%s", thread, name);

	FILE *file = fopen(path, "re");

	if (!file || !fgets(line, size, file))
		line[0] = '\0';
	if (file)
		fclose(file);
}

static bool sleeps_on(const char *thread, int fd)
{
	char call[64];
	unsigned int argument;

	read_line(thread, "syscall", call, sizeof(call));
	return sscanf(call, "%*d %x", &argument) == 1 && argument == (unsigned int)fd;
}

/* The library's threads have names of their own. */
static bool is_programs(const char *thread)
{
	char name[32], main_name[32];

	read_line(thread, "comm", name, sizeof(name));
	read_line("/proc/self", "comm", main_name, sizeof(main_name));
	return !strcmp(name, main_name);
}

/* A later rping has joined its thread by now. */
static bool may_destroy(int fd)
{
	glob_t threads;
	int others = 0;
	bool is_asleep = false;

	glob("/proc/self/task/*", 0, NULL, &threads);
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		const char *thread = threads.gl_pathv[i];
		int id;

		if (sscanf(thread, "/proc/self/task/%d", &id) != 1 || id == getpid() || !is_programs(thread))
			continue;
		others++;
		is_asleep |= sleeps_on(thread, fd);
	}
	globfree(&threads);
	return is_asleep || !others;
}

void rdma_destroy_event_channel(struct channel *channel)
{
	typeof(rdma_destroy_event_channel) *real = dlsym(RTLD_NEXT, "rdma_destroy_event_channel");

	while (!may_destroy(channel->fd))
		usleep(1000);
	real(channel);
}
