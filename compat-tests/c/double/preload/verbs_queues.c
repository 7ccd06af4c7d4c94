/* libibverbs' side of the double: CQs, SRQs and QPs. */
#include <stdlib.h>
#include <string.h>

#include "verbs.h"

struct qp {
	struct ibv_qp public;
	struct ibv_qp_attr attributes;
	struct ibv_ece ece;
	int attached_groups;
};

static int live_qps, live_cqs, live_channels, live_srqs;

void trace_live_objects(void)
{
	printf("alive: %d QPs, %d CQs, %d completion channels, %d SRQs\n", live_qps, live_cqs,
	       live_channels, live_srqs);
}

static void *create(size_t size, int *live)
{
	++*live;
	return verbs_object(size);
}

static int destroy(void *object, bool in_use, int *live)
{
	if (in_use)
		return EBUSY;
	--*live;
	free(object);
	return 0;
}

/* A CQ's handle counts its users. */
static void use(struct ibv_cq *cq, int change)
{
	if (cq)
		cq->handle += change;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct ibv_comp_channel *channel = create(sizeof(*channel), &live_channels);

	*channel = (struct ibv_comp_channel){ .context = context, .fd = -1 };
	return channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	return destroy(channel, channel->refcnt, &live_channels);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			     struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq *cq = create(sizeof(*cq), &live_cqs);

	CHECK_EQ(comp_vector, 0);
	*cq = (struct ibv_cq){ .context = context,
			       .channel = channel,
			       .cq_context = cq_context,
			       .cqe = cqe };
	if (channel)
		channel->refcnt++;
	return cq;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	if (!cq->handle && cq->channel)
		cq->channel->refcnt--;
	return destroy(cq, cq->handle, &live_cqs);
}

struct srq {
	struct ibv_srq public;
	struct ibv_cq *cq;
};

struct ibv_srq *verbs_create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *request)
{
	if (scripted_error("create_srq"))
		return NULL;

	struct srq *srq = create(sizeof(*srq), &live_srqs);

	printf("verbs: create SRQ type=%d mask=%#x\n", request->srq_type, request->comp_mask);
	srq->public = (struct ibv_srq){ .context = context,
					.srq_context = request->srq_context,
					.pd = request->pd };
	if (request->srq_type == IBV_SRQT_XRC) {
		CHECK(request->xrcd->context == context && request->cq->context == context);
		use(srq->cq = request->cq, 1);
	}
	request->attr.max_wr++;
	return &srq->public;
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
	use(((struct srq *)srq)->cq, -1);
	return destroy(srq, false, &live_srqs);
}

struct ibv_qp *verbs_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *request)
{
	if (scripted_error("create_qp"))
		return NULL;

	struct qp *qp = create(sizeof(*qp), &live_qps);

	printf("verbs: create QP type=%d mask=%#x\n", request->qp_type, request->comp_mask);
	qp->public = (struct ibv_qp){ .context = context,
				      .qp_num = 0x100 + live_qps,
				      .qp_type = request->qp_type };
	qp->ece = script.adapter_ece;
	/* The receiving end of XRC belongs to its domain, and has no PD and no queues. */
	if (request->qp_type == IBV_QPT_XRC_RECV) {
		CHECK(request->xrcd->context == context);
		return &qp->public;
	}
	qp->public.pd = request->pd;
	qp->public.srq = request->srq;
	use(qp->public.send_cq = request->send_cq, 1);
	use(qp->public.recv_cq = request->recv_cq, 1);
	request->cap.max_inline_data = 60;
	return &qp->public;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_init_attr_ex request = { 0 };

	memcpy(&request, qp_init_attr, sizeof(*qp_init_attr));
	request.comp_mask = IBV_QP_INIT_ATTR_PD;
	request.pd = pd;

	struct ibv_qp *qp = verbs_create_qp(pd->context, &request);

	qp_init_attr->cap = request.cap;
	return qp;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	bool attached = ((struct qp *)qp)->attached_groups;

	use(qp->send_cq, attached ? 0 : -1);
	use(qp->recv_cq, attached ? 0 : -1);
	return destroy(qp, attached, &live_qps);
}

/* What each step needs and allows, after qp_state_table in drivers/infiniband/core/verbs.c. */
static bool step_is_valid(const struct ibv_qp *qp, enum ibv_qp_state to, int mask)
{
	bool ud = qp->qp_type == IBV_QPT_UD, reads = qp->qp_type != IBV_QPT_XRC_RECV;
	int key = ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS, needed = 0, allowed = 0;

	if (to == IBV_QPS_INIT && qp->state <= IBV_QPS_INIT) {
		allowed = IBV_QP_PKEY_INDEX | IBV_QP_PORT | key;
		needed = qp->state == IBV_QPS_RESET ? allowed : 0;
	} else if (to == IBV_QPS_RTR && qp->state == IBV_QPS_INIT) {
		allowed = (script.strict_rtr ? 0 : IBV_QP_PKEY_INDEX | key) |
			  (ud ? 0 : IBV_QP_ALT_PATH);
		needed = ud ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
		if (!ud && qp->qp_type != IBV_QPT_XRC_SEND)
			needed |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	} else if (to == IBV_QPS_RTS && qp->state == IBV_QPS_RTR) {
		allowed = key |
			  (ud ? 0 : IBV_QP_ALT_PATH | IBV_QP_MIN_RNR_TIMER | IBV_QP_PATH_MIG_STATE);
		needed = IBV_QP_SQ_PSN | (ud ? 0 : IBV_QP_TIMEOUT);
		if (!ud && reads)
			needed |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	} else if (to != IBV_QPS_ERR) {
		return false;
	}
	return (mask & ~allowed) == ((needed & ~allowed) | IBV_QP_STATE) &&
	       (mask & needed) == needed;
}

#define FIELD(bit, name)                                          \
	{                                                         \
		IBV_QP_##bit, offsetof(struct ibv_qp_attr, name), \
			sizeof((struct ibv_qp_attr){ 0 }.name)    \
	}
static const struct {
	int bit;
	size_t offset, size;
} fields[] = {
	FIELD(STATE, qp_state),
	FIELD(ACCESS_FLAGS, qp_access_flags),
	FIELD(PKEY_INDEX, pkey_index),
	FIELD(PORT, port_num),
	FIELD(QKEY, qkey),
	FIELD(AV, ah_attr),
	FIELD(PATH_MTU, path_mtu),
	FIELD(TIMEOUT, timeout),
	FIELD(RETRY_CNT, retry_cnt),
	FIELD(RNR_RETRY, rnr_retry),
	FIELD(RQ_PSN, rq_psn),
	FIELD(MAX_QP_RD_ATOMIC, max_rd_atomic),
	FIELD(MIN_RNR_TIMER, min_rnr_timer),
	FIELD(SQ_PSN, sq_psn),
	FIELD(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
	FIELD(PATH_MIG_STATE, path_mig_state),
	FIELD(DEST_QPN, dest_qp_num),
	FIELD(ALT_PATH, alt_ah_attr),
	FIELD(ALT_PATH, alt_pkey_index),
	FIELD(ALT_PATH, alt_port_num),
	FIELD(ALT_PATH, alt_timeout),
};

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	char *held = (char *)&((struct qp *)qp)->attributes;

	if (attr->qp_state != IBV_QPS_ERR && script.modify_error)
		return errno = script.modify_error;
	if (!step_is_valid(qp, attr->qp_state, attr_mask))
		return errno = EINVAL;
	for (size_t i = 0; i < sizeof(fields) / sizeof(*fields); i++)
		if (attr_mask & fields[i].bit)
			memcpy(held + fields[i].offset, (char *)attr + fields[i].offset,
			       fields[i].size);
	qp->state = attr->qp_state;
	return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
		 struct ibv_qp_init_attr *init_attr)
{
	(void)attr_mask, (void)init_attr;
	*attr = ((struct qp *)qp)->attributes;
	return 0;
}

int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	if (!script.adapter_ece.vendor_id)
		return errno = EOPNOTSUPP;
	if (scripted_error("query_ece"))
		return errno;
	*ece = ((struct qp *)qp)->ece;
	return 0;
}

/* The adapter keeps the options that both ends have. */
int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	if (!script.adapter_ece.vendor_id)
		return errno = EOPNOTSUPP;
	if (scripted_error("set_ece"))
		return errno;
	printf("verbs: set ECE %#x/%#x in state %d\n", ece->vendor_id, ece->options, qp->state);
	ece->options = ((struct qp *)qp)->ece.options &= ece->options;
	return 0;
}

static int change_groups(const char *verb, struct ibv_qp *qp, const union ibv_gid *gid,
			 uint16_t lid, int change)
{
	if (scripted_error(verb))
		return errno;
	printf("verbs: %s lid=%#x", verb, lid);
	trace_gid("gid", gid);
	putchar('\n');
	if (((struct qp *)qp)->attached_groups + change < 0)
		return errno = EINVAL;
	((struct qp *)qp)->attached_groups += change;
	return 0;
}

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return change_groups("attach", qp, gid, lid, 1);
}

int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return change_groups("detach", qp, gid, lid, -1);
}
