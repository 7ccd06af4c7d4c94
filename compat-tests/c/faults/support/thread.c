#include "thread.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cm.h"

static void *enter(void *argument)
{
	struct thread *thread = argument;

	thread->tid = gettid();
	thread->body(thread->argument);
	return NULL;
}

void thread_start(struct thread *thread, void (*body)(void *), void *argument)
{
	*thread = (struct thread){ .body = body, .argument = argument };
	CHECK_EQ(pthread_create(&thread->handle, NULL, enter, thread), 0);
}

bool thread_join(struct thread *thread)
{
	void *result;

	CHECK_EQ(pthread_join(thread->handle, &result), 0);
	return result == PTHREAD_CANCELED;
}

static const char *task_file(int tid, const char *name, char text[static 256])
{
	snprintf(text, 256, "/proc/self/task/%d/%s", tid, name);

	int file = open(text, O_RDONLY);

	CHECK(file >= 0);
	memset(text, 0, 256);
	CHECK(read(file, text, 255) > 0);
	close(file);
	return text;
}

void thread_await_sleep(struct thread *thread, long call)
{
	char text[256], wanted[16];

	snprintf(wanted, sizeof(wanted), "%ld ", call);
	for (int waited_ms = 0; waited_ms < CM_TIMEOUT_MS; waited_ms++) {
		if (thread->tid && strstr(task_file(thread->tid, "stat", text), ") S ") &&
		    (call == ANY_CALL ||
		     !strncmp(task_file(thread->tid, "syscall", text), wanted, strlen(wanted))))
			return;
		usleep(1000);
	}
	FAIL("the thread never slept in system call %ld", call);
}

void thread_cancel_asleep(void (*body)(void *), void *argument, long call)
{
	struct thread thread;

	thread_start(&thread, body, argument);
	thread_await_sleep(&thread, call);
	pthread_cancel(thread.handle);
	CHECK(thread_join(&thread));
}

struct race {
	pthread_barrier_t line;
	void (*body)(void *);
	void *argument;
};

static void run_from_line(void *argument)
{
	struct race *race = argument;

	pthread_barrier_wait(&race->line);
	race->body(race->argument);
}

void threads_race(int count, void (*body)(void *), void *argument)
{
	struct race race = { .body = body, .argument = argument };
	struct thread threads[count];

	pthread_barrier_init(&race.line, NULL, count);
	for (int i = 0; i < count; i++)
		thread_start(&threads[i], run_from_line, &race);
	for (int i = 0; i < count; i++)
		thread_join(&threads[i]);
}
