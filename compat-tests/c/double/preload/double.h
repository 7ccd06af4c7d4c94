/*
 * A scripted machine with InfiniBand, for what the guest cannot show. Loaded into a program, it
 * takes the place of the kernel's CM device and of libibverbs, refuses what they would refuse,
 * and prints whatever would have reached the wire or the adapter. Every event is queued by the
 * time the call that causes it returns.
 *
 * It has two devices with one GUID: roce0, and ib0, whose port 1 is down and whose port 2 is
 * active.
 */
#ifndef COMPAT_DOUBLE_H
#define COMPAT_DOUBLE_H

#include <rdma/rdma_cma_abi.h>

#include "trace.h"

struct script {
	/* The kernel. */
	int abi_version;
	uint32_t last_command;
	bool short_replies;	   /* as before Linux 5.8: no device index and no ECE */
	bool leaks_roce_mask_bits; /* as some kernels do in the attributes for RTR */
	bool alternate_path;
	int service_records;
	/* The next event is of this type and status instead, if the status is not 0. */
	int failure_event, failure_status;
	/* This command, or this verb, fails once with `error`. */
	const char *failing;
	int error;
	/* Every step of a QP but the one to ERR fails with this, if it is not 0. */
	int modify_error;
	bool strict_rtr; /* the step to RTR takes no optional attribute but the alternate path */
	/* The adapter, which has no ECE if vendor_id is 0, and what the peer sends. */
	struct ibv_ece adapter_ece, peer_ece;
};

extern struct script script;

#define LOCAL_GID "fe80::2:c903:1:2"
#define PEER_GID "fe80::2:c903:9:9"
#define LOCAL_IP "192.0.2.1"
#define PEER_IP "192.0.2.9"

enum { IB_DEVICE_INDEX = 7, ACTIVE_PORT = 2, PKEY = 0x8001, PKEY_INDEX = 3, GUID = 0x0102 };

/* The peer sends a request to the newest listener. */
void peer_connects(void);
/* The kernel reports this for the id that it last served, or for the newest group. */
void peer_causes(enum rdma_cm_event_type event, int status);

/* Prints how many QPs, CQs, completion channels and SRQs are alive. */
void trace_live_objects(void);

/* The next use of this command (such as "CONNECT") or verb (such as "set_ece") fails. */
void script_failure(const char *name, int error);
/* For the double's own parts: the error with which this use must fail, or 0. */
int scripted_error(const char *name);

/* An id named "client", resolved over IPoIB; and a listener. */
struct rdma_cm_id *double_client(enum rdma_port_space ps);
struct rdma_cm_id *double_listener(enum rdma_port_space ps);

#endif
