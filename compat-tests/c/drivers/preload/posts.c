/* Which work is taken, and how the rest is refused. */
#include "shim.h"

static uint64_t length_of(const struct ibv_send_wr *request)
{
	uint64_t length = 0;

	for (int i = 0; i < request->num_sge; i++)
		length += request->sg_list[i].length;
	return length;
}

static void check_unused_sge(const struct ibv_sge *list, int count)
{
	if (personality->copies_unused_sge && !count && list && list->length)
		broken_rule("%s uses the first SGE, although num_sge is 0", personality->name);
}

static void check_write_pair(const struct ibv_send_wr *first)
{
	const struct ibv_send_wr *second = first->next;

	if (!personality->reads_sges_of_write_pairs || first->opcode != IBV_WR_RDMA_WRITE ||
	    !second || second->next)
		return;
	if (!first->sg_list ||
	    (first->sg_list->length && second->opcode == IBV_WR_SEND && !second->sg_list))
		broken_rule("%s follows a null sg_list in a chain of a write and one more",
			    personality->name);
}

static int judge_queue(const struct work_queue *queue)
{
	const struct qp *qp = queue->qp;

	if ((personality->late_work == LATE_WORK_REFUSED && qp->is_closed) ||
	    (personality->late_work == LATE_WORK_REFUSED_OR_LOST && qp->verbs->state == IBV_QPS_ERR))
		return personality->errors.late_work;
	return queue->posted - queue->freed < queue->depth ? 0 : personality->errors.queue_full;
}

static int judge_send(const struct qp *qp, const struct ibv_send_wr *request)
{
	bool is_early = personality->is_iwarp ? !qp->is_connected && !qp->is_closed :
						qp->verbs->state < IBV_QPS_RTS;
	bool is_write = request->opcode == IBV_WR_RDMA_WRITE;
	int error = judge_queue(&qp->sends);

	if (is_early && !personality->errors.early_send)
		broken_rule("%s does not check that a send waits for RTS", personality->name);
	if (is_early || error)
		return is_early ? personality->errors.early_send : error;
	if (request->opcode < 32 && personality->refused_opcodes & 1u << request->opcode)
		return personality->errors.opcode;
	if ((uint32_t)request->num_sge > qp->sends.max_sges)
		return personality->errors.send_sges;

	uint64_t length = length_of(request);

	if (request->send_flags & IBV_SEND_INLINE && length > qp->max_inline) {
		if (personality->never_copies_inline)
			broken_rule("%s does not copy inline data", personality->name);
		return personality->errors.inline_length;
	}
	if (is_write)
		check_unused_sge(request->sg_list, request->num_sge);
	if (personality->needs_key_for_empty_write && is_write && !length && !request->wr.rdma.rkey)
		broken_rule("%s's own empty writes avoid the key 0", personality->name);
	return 0;
}

static int judge_receive(const struct qp *qp, const struct ibv_recv_wr *request)
{
	int error = judge_queue(&qp->receives);

	if (error)
		return error;
	if ((uint32_t)request->num_sge > qp->receives.max_sges)
		return personality->errors.receive_sges;
	check_unused_sge(request->sg_list, request->num_sge);
	for (int i = 0; personality->mistakes_empty_receive_sge && i < request->num_sge; i++)
		if (!request->sg_list[i].length)
			broken_rule("%s does not encode an empty SGE in a receive", personality->name);
	return 0;
}

static bool reaches_device(const struct work_queue *queue)
{
	if (is_disassociated)
		return false;
	if (!queue->qp->is_closed || personality->late_work == LATE_WORK_FLUSHED)
		return true;
	/* A queue that still takes messages must not run dry before its flush. */
	return personality->late_work == LATE_WORK_FLUSHED_UNANNOUNCED && !queue->has_failed &&
	       queue->completed < queue->posted;
}

/* Fills the next slot, and returns the wr_id by which the device beneath knows it. */
static uint64_t prepare(struct work_queue *queue, uint64_t id)
{
	struct work *work = &queue->ring[queue->posted % queue->depth];

	*work = (struct work){ id, queue->posted };
	return (uintptr_t)work;
}

/* Counts work that the device beneath never sees. */
static void keep_back(struct work_queue *queue)
{
	bool is_alone = queue->posted++ == queue->freed && queue->qp->verbs->state == IBV_QPS_ERR;

	if (is_disassociated)
		return;
	if (personality->late_work == LATE_WORK_FLUSHED_UNANNOUNCED)
		flush_in_software(queue, false);
	else if (personality->late_work == LATE_WORK_FLUSHED_IF_ALONE && is_alone)
		flush_in_software(queue, true);
}

static int send_one(struct qp *qp, struct ibv_send_wr request)
{
	struct ibv_send_wr *refused;

	request.next = NULL;
	request.wr_id = prepare(&qp->sends, request.wr_id);
	if (!reaches_device(&qp->sends)) {
		keep_back(&qp->sends);
		return 0;
	}

	int error = device_ops.post_send(qp->verbs, &request, &refused);

	/* siw has queued the work and then found the connection closing. No adapter reports that. */
	if (error == -1 && personality->is_iwarp && errno == ENOTCONN) {
		qp->is_closed = true;
		error = 0;
	}
	qp->sends.posted += !error;
	counts.sends += !error;
	return error;
}

static int receive_one(struct qp *qp, struct ibv_recv_wr request)
{
	struct ibv_recv_wr *refused;

	request.next = NULL;
	request.wr_id = prepare(&qp->receives, request.wr_id);
	if (!reaches_device(&qp->receives)) {
		keep_back(&qp->receives);
		return 0;
	}

	int error = device_ops.post_recv(qp->verbs, &request, &refused);

	qp->receives.posted += !error;
	return error;
}

int post_send(struct ibv_qp *verbs, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
	struct qp *qp = record_of(verbs);
	int error = 0;

	/* A flush in either CQ is how the peer's close shows. */
	collect_for_qp(qp);
	check_write_pair(request);
	pthread_mutex_lock(&qp->sends.cq->lock);
	while (request && !(error = judge_send(qp, request)) && !(error = send_one(qp, *request)))
		request = request->next;
	pthread_mutex_unlock(&qp->sends.cq->lock);
	if (error) {
		*refused = request;
		counts.refused_posts++;
	}
	return error;
}

int post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *request, struct ibv_recv_wr **refused)
{
	struct qp *qp = record_of(verbs);
	int error = 0;

	collect_for_qp(qp);
	pthread_mutex_lock(&qp->receives.cq->lock);
	while (request && !(error = judge_receive(qp, request)) && !(error = receive_one(qp, *request)))
		request = request->next;
	pthread_mutex_unlock(&qp->receives.cq->lock);
	if (error) {
		*refused = request;
		counts.refused_posts++;
	}
	return error;
}
