/*
 * Prints what a caller can see, for comparison between two libraries. Values that vary from run
 * to run (QP numbers, sequence numbers, flow labels) are numbered in order of first appearance,
 * so equal values stay equal. Ports print as "service" or "ephemeral", pointers as relations.
 */
#ifndef COMPAT_TRACE_H
#define COMPAT_TRACE_H

#include <stdbool.h>
#include <stdio.h>

#include "cm.h"

/* Prints the call, its result and, for -1, errno. Gives the result. */
#define TRACE(call) (errno = 0, trace_result(#call, (long)(call)))

/* Prints a fact, and fails the case unless it holds. */
#define TRACE_TRUE(condition) (CHECK(condition), puts(#condition))

/* Set where no value varies. */
extern bool trace_exact_values;

/* From now on, prints each event that this thread waits for, and the event's id. */
void trace_events(void);

long trace_result(const char *call, long result);
void trace_event(const struct rdma_cm_event *event);
void trace_id(const struct rdma_cm_id *id);
void trace_qp_attributes(const char *name, const struct ibv_qp_attr *attributes);
void trace_qp_request(const struct rdma_cm_id *id, const struct ibv_qp_init_attr *request);
void trace_addrinfo(const struct rdma_addrinfo *list);

/* Pieces of a line: " NAME=VALUE". */
void trace_address(const char *name, const struct sockaddr *address);
void trace_gid(const char *name, const void *gid);
void trace_bytes(const char *name, const void *bytes, size_t length);

#endif
