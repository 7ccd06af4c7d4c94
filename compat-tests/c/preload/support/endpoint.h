/*
 * The ends of a connection, each with its place in the test stream, in whichever process uses it.
 * All of this is in shared memory: it survives fork, and needs no descriptor.
 */
#ifndef COMPAT_ENDPOINT_H
#define COMPAT_ENDPOINT_H

#include <semaphore.h>

#include "family.h"
#include "tcp_counts.h"

struct endpoint;
typedef void step(struct endpoint *end, size_t amount);

/* A process that runs the steps that it is given. */
struct worker {
	pid_t pid;
	sem_t ordered, done;
	step *step;
	struct endpoint *end;
	size_t amount;
};

struct endpoint {
	int fd;
	/* Positions in pattern(). */
	size_t sent, received;
	/* What the kernel's socket carried, both ways, during the last ask(). */
	size_t tcp_bytes;
	union address local, remote;
	/* NULL for the case's own process. */
	struct worker *user;
};

/* Without `server`, the other end is an echo that runs by itself. */
struct connection {
	struct endpoint *client, *server;
};

struct worker *worker_fork(void);
/* Stops it with SIGSTOP, and lets it go on. */
void worker_stop(const struct worker *worker);
void worker_continue(const struct worker *worker);
void worker_kill(const struct worker *worker);

struct endpoint *endpoint_of(int fd);
pid_t pid_of(const struct endpoint *end);

/* Has the endpoint's user run a step. Only a worker can do so in the background. */
void run(struct endpoint *end, step *step, size_t amount);
void begin(struct endpoint *end, step *step, size_t amount);
void finish(const struct endpoint *end);

/* Connects two IPv4 endpoints, for these users. The listener is closed again. */
struct connection connection_between(struct worker *client, struct worker *server);
/* Likewise from `source` to `target`, at the port of a listener that is bound to `bound`. */
struct connection connection_at(struct worker *client, struct worker *server, union address source,
				union address target, union address bound);
/* The client is this process's and the server a new worker's. */
struct connection open_connection(void);
/* Each end has a new worker, and this process holds neither. */
struct connection open_workers_connection(void);

/* Steps */

enum { MESSAGE = 64 };

/* Sends the next bytes, or receives and checks them. */
step put, get;
/* Sends without waiting, until the socket takes no more. */
step put_until_full;
/* Receives with libc's own read, as a program without the preload does. */
step get_unseen;
/* Receives and checks until the stream ends, which must be with this errno, or cleanly for 0. */
step get_until_end;
/* Round trips of MESSAGE bytes each way. */
step ask, answer;
step close_endpoint, abort_endpoint, end_writing, exit_process;
/* Forks, and makes the child the endpoint's user. */
step pass_to_child;

/* The bytes that `from` has sent and `to` has not received. */
size_t in_flight(const struct endpoint *from, const struct endpoint *to);
/* Fills both directions, so that each end has bytes that are unread, and bytes that are unsent. */
void fill_both_ways(struct connection connection);
/* Each end in turn receives all that the other has sent. */
void drain_both_ways(struct connection connection);
void round_trips(struct connection connection, size_t count);

#endif
