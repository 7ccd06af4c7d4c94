/* Making, changing and destroying QPs. */
#include <stdlib.h>

#include "shim.h"

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct qp *qps;

/* A child has no use of its parent's QPs, whose locks may be held for ever. */
static void forget_all(void)
{
	pthread_mutex_init(&list_lock, NULL);
	qps = NULL;
}

static void __attribute__((constructor)) watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_all);
}

void for_each_qp(void (*visit)(struct qp *qp, const void *argument), const void *argument)
{
	pthread_mutex_lock(&list_lock);
	for (struct qp *qp = qps; qp; qp = qp->next)
		visit(qp, argument);
	pthread_mutex_unlock(&list_lock);
}

static void enlist(struct qp *qp)
{
	remember(qp->verbs, qp);
	pthread_mutex_lock(&list_lock);
	qp->next = qps;
	qps = qp;
	pthread_mutex_unlock(&list_lock);
}

static void delist(const struct qp *qp)
{
	forget(qp->verbs);
	pthread_mutex_lock(&list_lock);
	for (struct qp **link = &qps; *link; link = &(*link)->next)
		if (*link == qp) {
			*link = qp->next;
			break;
		}
	pthread_mutex_unlock(&list_lock);
}

static bool can_create(const struct ibv_qp_cap *cap)
{
	if (cap->max_inline_data > personality->max_inline)
		return false;
	if (personality->max_receive_sges && cap->max_recv_sge > personality->max_receive_sges)
		return false;
	return !personality->refuses_empty_queues || (cap->max_send_wr && cap->max_recv_wr);
}

static void start_queue(struct work_queue *queue, struct qp *qp, struct ibv_cq *cq, uint32_t depth,
			uint32_t max_sges)
{
	*queue = (struct work_queue){ .qp = qp, .cq = record_of(cq), .depth = depth, .max_sges = max_sges };
	if (!(queue->ring = malloc((depth + 1) * sizeof(*queue->ring))))
		broken_rule("the model is out of memory");
	attach_queue(queue);
}

static void end_queue(struct work_queue *queue)
{
	detach_queue(queue);
	free(queue->ring);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	ENTER_VERB(IN_FIRMWARE, NULL);

	struct ibv_qp_cap cap = attr->cap;

	if (personality->clamps_inline && cap.max_inline_data > personality->max_inline)
		cap.max_inline_data = personality->max_inline;
	if (!can_create(&cap))
		return errno = EINVAL, NULL;

	struct ibv_qp_init_attr request = *attr;
	struct qp *qp = calloc(1, sizeof(*qp));

	request.cap = cap;
	if (!qp || !(qp->verbs = REAL(ibv_create_qp)(pd, &request))) {
		free(qp);
		return NULL;
	}
	/* The device beneath rounds up, which is what hides a queue that is too short. */
	attr->cap = cap;
	qp->number = qp->verbs->qp_num;
	qp->max_inline = cap.max_inline_data;
	start_queue(&qp->sends, qp, attr->send_cq, cap.max_send_wr, cap.max_send_sge);
	start_queue(&qp->receives, qp, attr->recv_cq, attr->srq ? 0 : cap.max_recv_wr, cap.max_recv_sge);
	enlist(qp);
	return qp->verbs;
}

int ibv_destroy_qp(struct ibv_qp *verbs)
{
	ENTER_VERB(IN_FIRMWARE, EIO);

	struct qp *qp = record_of(verbs);

	/* Its address may be another QP's as soon as it is freed. */
	delist(qp);

	int error = REAL(ibv_destroy_qp)(verbs);

	if (error) {
		enlist(qp);
		return error;
	}
	collect_for_qp(qp);
	end_queue(&qp->sends);
	end_queue(&qp->receives);
	free(qp);
	return 0;
}

static void reset(struct qp *qp)
{
	collect_for_qp(qp);
	qp->is_connected = qp->is_closed = qp->has_failed = qp->is_disconnected = false;
	empty_queue(&qp->sends);
	empty_queue(&qp->receives);
}

/* Chelsio's QP is idle, in RTS, closing or in error, and a finished close leaves it idle. */
static int judge_as_cxgb4(const struct qp *qp, enum ibv_qp_state next, int mask)
{
	bool is_in_error = qp->verbs->state == IBV_QPS_ERR;
	bool is_idle = !is_in_error && (!qp->is_connected || qp->is_disconnected);

	if (mask & (IBV_QP_SQ_PSN | IBV_QP_RQ_PSN))
		return EINVAL;
	if (mask & IBV_QP_ACCESS_FLAGS && !is_idle)
		return EIO;
	if (!(mask & IBV_QP_STATE))
		return 0;
	switch (next) {
	case IBV_QPS_INIT:
		return is_idle || is_in_error ? 0 : EINVAL;
	case IBV_QPS_RTS:
		return qp->is_connected && !qp->is_closed ? 0 : EINVAL;
	case IBV_QPS_SQD:
		return is_idle || is_in_error ? EINVAL : 0;
	case IBV_QPS_ERR:
		return is_idle || is_in_error || !qp->is_closed ? 0 : EINVAL;
	default:
		return 0;
	}
}

static int judge_as_irdma(const struct qp *qp, enum ibv_qp_state next, int mask)
{
	if (!(mask & IBV_QP_STATE))
		return 0;
	if (next == IBV_QPS_INIT || next == IBV_QPS_RTR)
		return qp->is_connected || qp->is_closed ? EINVAL : 0;
	return next == IBV_QPS_RTS && (!qp->is_connected || qp->is_closed) ? EINVAL : 0;
}

static int judge_transition(const struct qp *qp, enum ibv_qp_state next, int mask)
{
	switch (personality->transitions) {
	case TRANSITIONS_OF_CXGB4:
		return judge_as_cxgb4(qp, next, mask);
	case TRANSITIONS_OF_IRDMA:
		return judge_as_irdma(qp, next, mask);
	default:
		return 0;
	}
}

int ibv_modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask)
{
	ENTER_VERB(IN_FIRMWARE, EIO);

	struct qp *qp = record_of(verbs);
	struct ibv_qp_attr request = *attr;
	enum ibv_qp_state next = mask & IBV_QP_STATE ? attr->qp_state : IBV_QPS_UNKNOWN;

	collect_for_qp(qp);

	int error = judge_transition(qp, next, mask);

	if (!error && mask & IBV_QP_AV)
		error = use_device_gid(verbs->context, &request.ah_attr);
	if (!error)
		error = REAL(ibv_modify_qp)(verbs, &request, mask);
	if (error)
		return errno = error;
	if (next == IBV_QPS_ERR || (next == IBV_QPS_SQD && personality->is_iwarp && qp->is_connected))
		qp->is_closed = true;
	if (next == IBV_QPS_RESET)
		reset(qp);
	return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init)
{
	ENTER_VERB(IN_FIRMWARE, EIO);

	const struct qp *record = record_of(qp);
	int error = REAL(ibv_query_qp)(qp, attr, mask, init);

	if (error)
		return error;
	show_modelled_gid(&attr->ah_attr);
	attr->cap = init->cap = (struct ibv_qp_cap){
		.max_send_wr = record->sends.depth,
		.max_recv_wr = record->receives.depth,
		.max_send_sge = record->sends.max_sges,
		.max_recv_sge = record->receives.max_sges,
		.max_inline_data = record->max_inline,
	};
	return 0;
}
