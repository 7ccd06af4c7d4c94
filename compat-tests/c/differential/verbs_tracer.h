/*
 * Prints each verb that is called inside STEP, with its arguments. This defines libibverbs'
 * functions, so a program includes it once and other programs are unaffected.
 */
#ifndef COMPAT_VERBS_TRACER_H
#define COMPAT_VERBS_TRACER_H

#include <dlfcn.h>
#include <stdarg.h>
#include <string.h>

#include "trace.h"

#undef ibv_query_port
#undef ibv_reg_mr

/* Each line begins with the name of the function that `call` is to. */
#define STEP(call) ((void)(step = #call), call, (void)(step = NULL))
#define STEP_OK(call) ((void)(step = #call), CHECK_EQ(call, 0), (void)(step = NULL))

static _Thread_local const char *step;

static void __attribute__((format(printf, 1, 2))) say(const char *format, ...)
{
	va_list arguments;

	if (!step)
		return;
	printf("%.*s: ", (int)strcspn(step, "("), step);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
}

/* Values of one kind are numbered as they are first printed. A number is used again once free. */
enum kind { CONTEXT, PD, CHANNEL, CQ, QP, SRQ, COOKIE, QP_NUMBER, PSN, FLOW, KINDS };
enum { NUMBERS = 32 };

static uintptr_t numbered[KINDS][NUMBERS];

static int number_of(enum kind kind, uintptr_t value)
{
	int unused = 0;

	if (!value || !step)
		return 0;
	for (int i = NUMBERS; i > 0; i--) {
		if (numbered[kind][i - 1] == value)
			return i;
		if (!numbered[kind][i - 1])
			unused = i;
	}
	CHECK(unused);
	numbered[kind][unused - 1] = value;
	return unused;
}

#define N(kind, value) number_of(kind, (uintptr_t)(value))

static int last_use(enum kind kind, const void *object)
{
	int number = N(kind, object);

	if (number)
		numbered[kind][number - 1] = 0;
	return number;
}

/* What libibverbs calls in its turn is not printed. */
#define QUIETLY(call)                           \
	({                                      \
		const char *outer = step;       \
		step = NULL;                    \
		__auto_type result = (call);    \
		step = outer;                   \
		result;                         \
	})

static void *next_definition(const char *name)
{
	return dlvsym(RTLD_NEXT, name, "IBVERBS_1.1") ?: dlsym(RTLD_NEXT, name);
}

#define REAL(name) ((__typeof__(name) *)next_definition(#name))

#define TRACED(type, name, parameters, arguments, format, ...) \
	type name parameters                                   \
	{                                                      \
		say(#name " " format, __VA_ARGS__);            \
		return QUIETLY(REAL(name) arguments);          \
	}

TRACED(int, ibv_fork_init, (void), (), "%s", "for the process")
TRACED(struct ibv_device **, ibv_get_device_list, (int *count), (count), "%s", "of the machine")
TRACED(int, ibv_close_device, (struct ibv_context *context), (context), "context=%d",
       last_use(CONTEXT, context))
TRACED(int, ibv_query_device, (struct ibv_context *context, struct ibv_device_attr *attr),
       (context, attr), "context=%d", N(CONTEXT, context))
TRACED(int, ibv_query_port, (struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr),
       (context, port, attr), "context=%d port=%u", N(CONTEXT, context), port)
TRACED(int, ibv_query_gid, (struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid),
       (context, port, index, gid), "context=%d port=%u index=%d", N(CONTEXT, context), port, index)
TRACED(int, _ibv_query_gid_ex,
       (struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
	uint32_t flags, size_t size),
       (context, port, index, entry, flags, size), "port=%u index=%u", port, index)
TRACED(ssize_t, _ibv_query_gid_table,
       (struct ibv_context *context, struct ibv_gid_entry *entries, size_t room, uint32_t flags, size_t size),
       (context, entries, room, flags, size), "context=%d", N(CONTEXT, context))
TRACED(int, ibv_get_pkey_index, (struct ibv_context *context, uint8_t port, __be16 pkey),
       (context, port, pkey), "port=%u pkey=%#x", port, be16toh(pkey))
TRACED(struct ibv_pd *, ibv_alloc_pd, (struct ibv_context *context), (context), "context=%d",
       N(CONTEXT, context))
TRACED(int, ibv_dealloc_pd, (struct ibv_pd *pd), (pd), "pd=%d", last_use(PD, pd))
TRACED(struct ibv_mr *, ibv_reg_mr, (struct ibv_pd *pd, void *start, size_t length, int access),
       (pd, start, length, access), "pd=%d length=%zu access=%#x", N(PD, pd), length, access)
TRACED(int, ibv_dereg_mr, (struct ibv_mr *mr), (mr), "length=%zu", mr->length)
TRACED(struct ibv_ah *, ibv_create_ah, (struct ibv_pd *pd, struct ibv_ah_attr *attr), (pd, attr),
       "pd=%d", N(PD, pd))
TRACED(int, ibv_destroy_ah, (struct ibv_ah *ah), (ah), "pd=%d", N(PD, ah->pd))
TRACED(struct ibv_comp_channel *, ibv_create_comp_channel, (struct ibv_context *context), (context),
       "context=%d", N(CONTEXT, context))
TRACED(int, ibv_destroy_comp_channel, (struct ibv_comp_channel *channel), (channel), "channel=%d",
       last_use(CHANNEL, channel))
TRACED(struct ibv_cq *, ibv_create_cq,
       (struct ibv_context *context, int depth, void *cookie, struct ibv_comp_channel *channel, int vector),
       (context, depth, cookie, channel, vector), "context=%d depth=%d cookie=%s channel=%d vector=%d",
       N(CONTEXT, context), depth, cookie ? (char *)((struct rdma_cm_id *)cookie)->context ?: "an id" : "none",
       N(CHANNEL, channel), vector)
TRACED(int, ibv_destroy_cq, (struct ibv_cq *cq), (cq), "cq=%d", last_use(CQ, cq))
TRACED(int, ibv_get_cq_event, (struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cookie),
       (channel, cq, cookie), "channel=%d", N(CHANNEL, channel))
TRACED(struct ibv_srq *, ibv_create_srq, (struct ibv_pd *pd, struct ibv_srq_init_attr *attr), (pd, attr),
       "pd=%d cookie=%d depth=%u sges=%u limit=%u", N(PD, pd), N(COOKIE, attr->srq_context),
       attr->attr.max_wr, attr->attr.max_sge, attr->attr.srq_limit)
TRACED(int, ibv_destroy_srq, (struct ibv_srq *srq), (srq), "srq=%d", last_use(SRQ, srq))
TRACED(int, ibv_destroy_qp, (struct ibv_qp *qp), (qp), "qp=%d", last_use(QP, qp))
TRACED(int, ibv_query_qp, (struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init),
       (qp, attr, mask, init), "qp=%d mask=%#x", N(QP, qp), mask)
TRACED(int, ibv_query_ece, (struct ibv_qp *qp, struct ibv_ece *ece), (qp, ece), "qp=%d", N(QP, qp))
TRACED(int, ibv_set_ece, (struct ibv_qp *qp, struct ibv_ece *ece), (qp, ece),
       "qp=%d vendor=%#x options=%#x mask=%#x", N(QP, qp), ece->vendor_id, ece->options, ece->comp_mask)

#define GROUP(gid) be32toh((uint32_t)((gid)->global.interface_id >> 32))

TRACED(int, ibv_attach_mcast, (struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid),
       (qp, gid, lid), "qp=%d group=%#x lid=%u", N(QP, qp), GROUP(gid), lid)
TRACED(int, ibv_detach_mcast, (struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid),
       (qp, gid, lid), "qp=%d group=%#x lid=%u", N(QP, qp), GROUP(gid), lid)

static void say_new_qp(const char *verb, const struct ibv_pd *pd, const struct ibv_qp_init_attr *attr)
{
	int send_cq = N(CQ, attr->send_cq), recv_cq = N(CQ, attr->recv_cq);

	say("%s pd=%d type=%d cookie=%d cqs=%d,%d srq=%d depths=%u,%u sges=%u,%u inline=%u signal_all=%d",
	    verb, N(PD, pd), attr->qp_type, N(COOKIE, attr->qp_context), send_cq, recv_cq,
	    N(SRQ, attr->srq), attr->cap.max_send_wr, attr->cap.max_recv_wr, attr->cap.max_send_sge,
	    attr->cap.max_recv_sge, attr->cap.max_inline_data, attr->sq_sig_all);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	say_new_qp("ibv_create_qp", pd, attr);
	return QUIETLY(REAL(ibv_create_qp)(pd, attr));
}

static void say_path(const char *which, const struct ibv_ah_attr *path)
{
	say("  %s: port=%u global=%u dlid=%u sl=%u bits=%u rate=%u dgid=..%#x sgid_index=%u flow=%d hops=%u class=%u",
	    which, path->port_num, path->is_global, path->dlid, path->sl, path->src_path_bits,
	    path->static_rate, GROUP(&path->grh.dgid), path->grh.sgid_index,
	    N(FLOW, path->grh.flow_label), path->grh.hop_limit, path->grh.traffic_class);
}

/* Each attribute in the mask has a line, so that a difference names only what differs. */
int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	static const char *const states[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

#define ATTRIBUTE(bit, value) (mask & IBV_QP_##bit ? say("  " #bit "=%#x", value) : (void)0)
	say("ibv_modify_qp qp=%d state=%s mask=%#x", N(QP, qp),
	    mask & IBV_QP_STATE ? states[attr->qp_state] : "unchanged", mask);
	ATTRIBUTE(ACCESS_FLAGS, attr->qp_access_flags);
	ATTRIBUTE(PKEY_INDEX, attr->pkey_index);
	ATTRIBUTE(PORT, attr->port_num);
	ATTRIBUTE(QKEY, attr->qkey);
	ATTRIBUTE(PATH_MTU, attr->path_mtu);
	ATTRIBUTE(TIMEOUT, attr->timeout);
	ATTRIBUTE(RETRY_CNT, attr->retry_cnt);
	ATTRIBUTE(RNR_RETRY, attr->rnr_retry);
	ATTRIBUTE(RQ_PSN, N(PSN, attr->rq_psn));
	ATTRIBUTE(SQ_PSN, N(PSN, attr->sq_psn));
	ATTRIBUTE(MAX_QP_RD_ATOMIC, attr->max_rd_atomic);
	ATTRIBUTE(MAX_DEST_RD_ATOMIC, attr->max_dest_rd_atomic);
	ATTRIBUTE(MIN_RNR_TIMER, attr->min_rnr_timer);
	ATTRIBUTE(PATH_MIG_STATE, attr->path_mig_state);
	ATTRIBUTE(DEST_QPN, N(QP_NUMBER, attr->dest_qp_num));
	if (mask & IBV_QP_AV)
		say_path("AV", &attr->ah_attr);
	if (mask & IBV_QP_ALT_PATH)
		say_path("ALT_PATH", &attr->alt_ah_attr);

	int error = QUIETLY(REAL(ibv_modify_qp)(qp, attr, mask));

	if (error)
		say("  refused: %s", strerror(error));
	return error;
}

/* The header's inline verbs call through the context. */
static struct verbs_context provider;

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size)
{
	say("ibv_query_port context=%d port=%u", N(CONTEXT, context), port);
	return QUIETLY(provider.query_port(context, port, attr, size));
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	say_new_qp("ibv_create_qp_ex", attr->pd, (struct ibv_qp_init_attr *)attr);
	say("  mask=%#x operations=%#llx", attr->comp_mask, (unsigned long long)attr->send_ops_flags);
	return QUIETLY(provider.create_qp_ex(context, attr));
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	say("ibv_create_srq_ex mask=%#x type=%d pd=%d", attr->comp_mask, attr->srq_type, N(PD, attr->pd));
	return QUIETLY(provider.create_srq_ex(context, attr));
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	say("ibv_open_device");

	struct ibv_context *context = QUIETLY(REAL(ibv_open_device)(device));

	CHECK(context);

	struct verbs_context *extended = verbs_get_ctx(context);

	provider = *extended;
	extended->query_port = provider.query_port ? query_port : NULL;
	extended->create_qp_ex = provider.create_qp_ex ? create_qp_ex : NULL;
	extended->create_srq_ex = provider.create_srq_ex ? create_srq_ex : NULL;
	return context;
}

#endif
