#include "usage.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../preload/shortage.h"
#include "cm.h"

static long count_descriptors(void)
{
	DIR *directory = opendir("/proc/self/fd");
	long count = 0;

	CHECK(directory);
	/* cppcheck-suppress readdirCalled */
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

/* The sum of the counts in lines like "0: rxe0: pd 2 cq 1 qp 1 cm_id 0 mr 0 ctx 1 srq 0". */
static long count_kernel_objects(void)
{
	char word[64];
	long count = 0;
	FILE *summary;

	/* The counts are the machine's, and only in a guest are we alone. */
	if (!getenv("COMPAT_DISPOSABLE"))
		return 0;
	unsetenv("LD_PRELOAD");
	unsetenv("LD_AUDIT");
	summary = popen("exec rdma resource show", "r");
	CHECK(summary);
	while (fscanf(summary, "%63s", word) == 1)
		count += strchr(word, ':') ? 0 : atol(word);
	CHECK_EQ(pclose(summary), 0);
	return count;
}

struct usage usage_of_process(void)
{
	long descriptors = count_descriptors();

	return (struct usage){ .descriptors = descriptors, .heap_blocks = shortage_live_blocks() };
}

struct usage usage_now(void)
{
	long kernel_objects = count_kernel_objects();
	struct usage usage = usage_of_process();

	usage.kernel_objects = kernel_objects;
	return usage;
}

void usage_check(const char *file, int line, struct usage before)
{
	struct usage now = usage_now();

	case_check_equal(file, line, "descriptors", now.descriptors, before.descriptors);
	case_check_equal(file, line, "heap blocks", now.heap_blocks, before.heap_blocks);
	case_check_equal(file, line, "kernel objects", now.kernel_objects, before.kernel_objects);
}

void usage_await(struct usage limit)
{
	for (int waited_ms = 0;; waited_ms += 10) {
		struct usage now = usage_of_process();

		if (now.descriptors <= limit.descriptors && now.heap_blocks <= limit.heap_blocks)
			return;
		if (waited_ms > CM_TIMEOUT_MS)
			FAIL("%ld descriptors and %ld heap blocks leaked",
			     now.descriptors - limit.descriptors, now.heap_blocks - limit.heap_blocks);
		usleep(10000);
	}
}

struct usage usage_at_rest(void)
{
	usleep(500000);
	return usage_of_process();
}

void connect_once(void)
{
	struct cm_pair pair = cm_open(AF_INET);

	cm_close(&pair);
}

void repeat_without_leaks(void (*round)(int), int count)
{
	connect_once();
	round(0);

	struct usage before = usage_now();

	for (int i = 1; i <= count; i++)
		round(i);
	CHECK_USAGE(before);
	connect_once();
}
