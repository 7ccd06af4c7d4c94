/*
 * What the files of the model share. It stands between a process and libibverbs, and starts no
 * thread. A CQ's lock also guards the work queues that complete in it. It is taken after the lock
 * of the list of QPs, and before a channel's.
 */
#ifndef COMPAT_SHIM_H
#define COMPAT_SHIM_H

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdatomic.h>

#include "driver.h"

/* The header's inline wrappers end in the functions that have these names. */
#undef ibv_query_port
#undef ibv_reg_mr

#pragma GCC visibility push(hidden)

#include "personality.h"

/* The definition that ours hides. Before glibc 2.36, dlsym would find its oldest version. */
#define REAL(name)                                                                \
	({                                                                        \
		static __typeof__(name) *_Atomic real;                            \
		if (!real)                                                        \
			real = dlvsym(RTLD_NEXT, #name, "IBVERBS_1.1") ?:         \
				       dlsym(RTLD_NEXT, #name);                   \
		real;                                                             \
	})

struct work {
	uint64_t id, number;
};

/* Work is numbered as it is posted: freed <= completed <= posted. */
struct work_queue {
	struct qp *qp;
	struct cq *cq;
	struct work_queue *next_in_cq;
	/* The device beneath is given the address of an element as its wr_id. */
	struct work *ring;
	uint32_t depth, max_sges;
	uint64_t posted, completed, freed;
	bool has_failed, saw_disconnected;
	long last_due;
};

struct qp {
	struct ibv_qp *verbs;
	struct qp *next;
	struct work_queue sends, receives;
	uint32_t number, max_inline, cm_id;
	/* It was named in a connect or an accept. */
	atomic_bool is_connected;
	/* It has left RTS, by the program's doing, the peer's or a fault's. */
	atomic_bool is_closed;
	/* The device beneath has begun to flush it. */
	atomic_bool has_failed;
	/* The program has fetched RDMA_CM_EVENT_DISCONNECTED. */
	atomic_bool is_disconnected;
};

struct completion {
	struct ibv_wc wc;
	/* NULL for a receive from an SRQ. */
	struct work_queue *queue;
	uint64_t number;
	/* When a poll first finds it. */
	long due;
	bool is_unannounced;
};

struct cq {
	struct ibv_cq *verbs;
	pthread_mutex_t lock;
	struct work_queue *queues;
	/* Taken from the device beneath, and not yet polled. */
	struct completion *held;
	int depth, held_count;
	long last_due;

	/* NULL unless events are late. Its lock guards the rest. */
	struct channel *channel;
	struct cq *next_in_channel;
	bool is_armed;
	long event_due;
	unsigned events_ready;
	atomic_uint events_unacknowledged;
};

/* report.c */

extern struct counts {
	atomic_long sends, refused_posts, address_handles;
} counts;

void prove_in_effect(void);
__attribute__((noreturn, format(printf, 1, 2))) void broken_rule(const char *format, ...);

/* clock.c */

/* A time that has always passed. Zero stands for none. */
enum { AT_ONCE = 1 };

long now_us(void);
void sleep_us(long duration);

/* objects.c: our record of each object of libibverbs */

void remember(const void *object, void *record);
void *record_of(const void *object);
void forget(const void *object);

/* device.c */

extern struct ibv_context_ops device_ops;

/* removal.c */

extern atomic_bool is_disassociated;
/* This thread is inside libibverbs, whose calls to itself must see the device beneath. */
extern _Thread_local int verb_depth;

enum verb_cost { IN_KERNEL, IN_FIRMWARE };
int enter_verb(enum verb_cost cost);
void leave_verb(const int *error);
void watch_context(struct ibv_context *context);
void unwatch_context(const struct ibv_context *context);

/* Begins a verb that enters the kernel. After a disassociation it sets errno and returns `failure`. */
#define ENTER_VERB(cost, failure)                                                  \
	const int refusal __attribute__((cleanup(leave_verb))) = enter_verb(cost); \
	if (refusal)                                                               \
	return errno = refusal, (failure)

/* qp.c */

void for_each_qp(void (*visit)(struct qp *qp, const void *argument), const void *argument);

/* posts.c */

int post_send(struct ibv_qp *verbs, struct ibv_send_wr *request, struct ibv_send_wr **refused);
int post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *request, struct ibv_recv_wr **refused);

/* cq.c */

int poll_cq(struct ibv_cq *verbs, int wanted, struct ibv_wc *found);
int req_notify_cq(struct ibv_cq *verbs, int solicited_only);
/* These two need the CQ's lock. */
void collect_completions(struct cq *cq);
void flush_in_software(struct work_queue *queue, bool raises_event);
/* For both of its CQs. */
void collect_for_qp(struct qp *qp);
void attach_queue(struct work_queue *queue);
/* These two discard its completions. */
void empty_queue(struct work_queue *queue);
void detach_queue(struct work_queue *queue);

/* channel.c */

bool create_cq_on(struct cq *cq, struct ibv_comp_channel *channel, struct ibv_context *context,
		  int depth, void *cq_context, int vector);
void destroy_cq_on_channel(struct cq *cq);
void arm_channel(struct cq *cq, long now);
/* Asks for an event at `due`, if the CQ is armed or `unasked` is set. */
void schedule_event(struct cq *cq, long due, bool unasked);

/* gids.c */

/* Makes the source GID's index that of the device beneath. Returns 0 or an errno. */
int use_device_gid(struct ibv_context *context, struct ibv_ah_attr *attr);
void show_modelled_gid(struct ibv_ah_attr *attr);

#pragma GCC visibility pop

#endif
