/* Threads whose failures fail the case. */
#ifndef COMPAT_THREAD_H
#define COMPAT_THREAD_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

enum { ANY_CALL = -1 };

struct thread {
	pthread_t handle;
	atomic_int tid;
	void (*body)(void *);
	void *argument;
};

void thread_start(struct thread *thread, void (*body)(void *), void *argument);
/* Says whether it was cancelled. */
bool thread_join(struct thread *thread);
/* Waits until the thread sleeps in this system call, such as SYS_write for an event. */
void thread_await_sleep(struct thread *thread, long call);
/* Starts a thread, and cancels it in that sleep. */
void thread_cancel_asleep(void (*body)(void *), void *argument, long call);
/* Runs `count` threads from one starting line, and waits for them all. */
void threads_race(int count, void (*body)(void *), void *argument);

#endif
