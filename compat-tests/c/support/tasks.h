/* Socket calls that run beside a case: on another thread, or in another process. */
#ifndef COMPAT_TASKS_H
#define COMPAT_TASKS_H

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "sockets.h"

struct task {
	pthread_t thread;
	long (*call)(int fd);
	int fd, error;
	long result;
	atomic_int id;
	atomic_bool done;
};

struct task *task_start(long (*call)(int fd), int fd);
/* Also waits until the thread sleeps inside the call. */
struct task *task_block(long (*call)(int fd), int fd);
/* Waits for the call to return, and gives its result and errno. */
long task_finish(struct task *task);
void task_cancel(struct task *task);
/* Signals the thread until the call returns. `flags` are the handler's. */
long task_interrupt(struct task *task, int flags);
/* Signals it once, with SA_RESTART, and waits until it sleeps again. */
void task_restart(struct task *task);

/* Calls with no time limit. */
long receive_byte(int fd);
long accept_one(int fd);
long close_socket(int fd);
long send_until_error(int fd);
long send_span(int fd);
/* These give the events that were reported. */
long poll_for_input(int fd);
long wait_on_set(int set);
/* Gives the count. */
long select_for_input(int fd);

struct peer {
	pid_t pid;
	int orders, reports;
};

/*
 * Forks a process that will connect, run `body` if there is one, and wait to be killed. Call it
 * before the first socket call.
 */
struct peer peer_fork(void (*body)(int fd));
/* Lets the peer connect, and returns this end. */
int peer_accept(struct peer peer);
void peer_kill(struct peer peer);
/* The peer's body has called exit(0). */
void peer_await_exit(struct peer peer);

#endif
