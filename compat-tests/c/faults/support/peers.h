/* The other parties to a fault: an event loop, a server, and a client that can be interrupted. */
#ifndef COMPAT_PEERS_H
#define COMPAT_PEERS_H

#include "cm.h"
#include "thread.h"

/* A thread that fetches a channel's events. `handle` acks each. */
struct pump {
	struct rdma_event_channel *channel;
	void (*handle)(struct rdma_cm_event *event);
	struct thread thread;
};

/* Makes the channel too, and pump_stop destroys it. */
void pump_start(struct pump *pump, void (*handle)(struct rdma_cm_event *event));
void pump_stop(struct pump *pump);

/* Accepts every request to the server's address, and puts up with clients that vanish. */
void server_start(void);
void server_stop(void);

/* One synchronous client of that server, from looking it up to freeing everything. */
struct visit {
	enum { LOOK_UP, CREATE, CONNECT, DISCONNECT, FREE, OVER } next;
	struct rdma_addrinfo *info;
	struct rdma_cm_id *id;
};

/* Makes the next call and returns its result. After a failure the same call is next. */
int visit_step(struct visit *visit);
/* Makes calls until `step` is next. All must succeed. */
void visit_until(struct visit *visit, unsigned step);

#endif
