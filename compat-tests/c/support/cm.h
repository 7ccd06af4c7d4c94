/*
 * Listeners, connections and waits for the connection manager's cases. Any step that goes wrong
 * fails the case. An id's context is its name, such as "client".
 */
#ifndef COMPAT_CM_H
#define COMPAT_CM_H

#include "address.h"
#include "case.h"

enum { CM_TIMEOUT_MS = 20000 };

/* The two ends of a connection. The server shares the listener's channel. */
struct cm_pair {
	struct rdma_cm_id *listener, *client, *server;
};

/* If set, sees each event that this thread waits for. */
extern _Thread_local void (*cm_observer)(const struct rdma_cm_event *event);

/* An asynchronous id on a channel of its own; cm_free_id destroys both, and any QP or SRQ. */
struct rdma_cm_id *cm_new_id(const char *name, enum rdma_port_space ps);
struct rdma_cm_id *cm_new_sync_id(const char *name, enum rdma_port_space ps);
struct rdma_cm_id *cm_bound_id(const char *name, enum rdma_port_space ps, struct sockaddr *address);
void cm_free_id(struct rdma_cm_id *id);

/* Waits until an event is queued, and leaves it there. */
void cm_await_readable(struct rdma_event_channel *channel);
/* The next event, which the caller acks. TIMEWAIT_EXIT, which comes at any time, is dropped. */
struct rdma_cm_event *cm_next_event(struct rdma_event_channel *channel);
/* The next event on the id's channel must be this one, for this id. The caller acks it. */
struct rdma_cm_event *cm_await(struct rdma_cm_id *id, enum rdma_cm_event_type type);
/* Likewise, but acks it and returns its status. */
int cm_expect(struct rdma_cm_id *id, enum rdma_cm_event_type type);
/* No event is queued on the id's channel. */
void cm_expect_nothing(struct rdma_cm_id *id);

struct rdma_cm_id *cm_listen(enum rdma_port_space ps, struct sockaddr *address);
/* Waits for a request and returns its id, named "server". */
struct rdma_cm_id *cm_take_request(struct rdma_cm_id *listener);

void cm_resolve_addr(struct rdma_cm_id *id, struct sockaddr *source, struct sockaddr *destination);
void cm_resolve_route(struct rdma_cm_id *id);
/* A new id named "client" with its address and route resolved. */
struct rdma_cm_id *cm_client(enum rdma_port_space ps, struct sockaddr *source,
			     struct sockaddr *destination);

/* Attributes of a small QP for which the library makes the CQs. */
struct ibv_qp_init_attr cm_qp_attributes(enum ibv_qp_type type);
void cm_create_qp(struct rdma_cm_id *id);

/* A listener and a resolved client on the interface's two addresses. */
struct cm_pair cm_prepare(enum rdma_port_space ps, int family);
/* Connects the client, with a QP, and takes the request. */
void cm_request(struct cm_pair *pair, struct rdma_conn_param *parameters);
/* Accepts, with a QP, and waits until the connection is established. */
void cm_accept(struct cm_pair *pair, struct rdma_conn_param *parameters);
/* cm_request and cm_accept with default parameters, then a message each way. */
void cm_connect(struct cm_pair *pair);
/* cm_prepare and cm_connect. */
struct cm_pair cm_open(int family);
/* The client disconnects, and the server answers. */
void cm_disconnect(struct cm_pair *pair);
/* Destroys the client and the server; the listener can take another client. */
void cm_free_ends(struct cm_pair *pair);
/* cm_disconnect, then destroys everything. */
void cm_close(struct cm_pair *pair);

/* Sends one message between two QPs and checks it. `to_datagram` addresses a UD message. */
void cm_send(struct ibv_qp *from, struct ibv_qp *to, struct rdma_ud_param *to_datagram);

/* The QP's state and attributes, as its driver reports them. */
struct ibv_qp_attr cm_query_qp(struct ibv_qp *qp);

#endif
