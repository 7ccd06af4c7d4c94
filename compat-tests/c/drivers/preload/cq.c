/*
 * Completions are taken from the device beneath, and held until they are due. Those of one work
 * queue keep their order, and an error waits for all that came before it. A delay runs from when
 * the model first sees the completion: at a post, a poll or an event.
 */
#include <stdlib.h>
#include <string.h>

#include "shim.h"

enum { BATCH = 16, UNWRITTEN = 0xa5 };

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *cq_context,
			     struct ibv_comp_channel *channel, int vector)
{
	ENTER_VERB(IN_FIRMWARE, NULL);
	if (depth < 1)
		return errno = EINVAL, NULL;

	struct cq *cq = calloc(1, sizeof(*cq));

	if (!cq)
		return NULL;
	pthread_mutex_init(&cq->lock, NULL);
	cq->depth = depth;
	/* With one more entry beneath, an overrun shows here before anything is lost there. */
	if (!create_cq_on(cq, channel, context, depth + 1, cq_context, vector) &&
	    (errno != EINVAL || !create_cq_on(cq, channel, context, depth, cq_context, vector))) {
		free(cq);
		return NULL;
	}
	if (!(cq->held = malloc(depth * sizeof(*cq->held))))
		broken_rule("the model is out of memory");
	cq->verbs->cqe = depth;
	remember(cq->verbs, cq);
	return cq->verbs;
}

int ibv_destroy_cq(struct ibv_cq *verbs)
{
	ENTER_VERB(IN_FIRMWARE, EIO);

	struct cq *cq = record_of(verbs);

	if (cq->queues)
		return errno = EBUSY;
	destroy_cq_on_channel(cq);
	free(cq->held);
	free(cq);
	return 0;
}

void attach_queue(struct work_queue *queue)
{
	pthread_mutex_lock(&queue->cq->lock);
	queue->next_in_cq = queue->cq->queues;
	queue->cq->queues = queue;
	pthread_mutex_unlock(&queue->cq->lock);
}

static void discard_work(struct work_queue *queue)
{
	struct cq *cq = queue->cq;
	int kept = 0;

	for (int i = 0; i < cq->held_count; i++)
		if (cq->held[i].queue != queue)
			cq->held[kept++] = cq->held[i];
	cq->held_count = kept;
	queue->freed = queue->completed = queue->posted;
	queue->has_failed = queue->saw_disconnected = false;
}

void empty_queue(struct work_queue *queue)
{
	pthread_mutex_lock(&queue->cq->lock);
	discard_work(queue);
	pthread_mutex_unlock(&queue->cq->lock);
}

void detach_queue(struct work_queue *queue)
{
	struct work_queue **link = &queue->cq->queues;

	pthread_mutex_lock(&queue->cq->lock);
	while (*link != queue)
		link = &(*link)->next_in_cq;
	*link = queue->next_in_cq;
	discard_work(queue);
	pthread_mutex_unlock(&queue->cq->lock);
}

static long later(long a, long b)
{
	return a > b ? a : b;
}

static long after(long delay)
{
	return delay ? now_us() + delay : AT_ONCE;
}

static long hold(struct cq *cq, struct completion completion)
{
	struct work_queue *queue = completion.queue;

	if (cq->held_count == cq->depth)
		broken_rule("a CQ of %d entries has overrun", cq->depth);
	if (completion.wc.status != IBV_WC_SUCCESS)
		completion.due = later(after(personality->delay_us.flush), cq->last_due);
	else if (queue && queue == &queue->qp->sends)
		completion.due = after(personality->delay_us.send);
	else
		completion.due = after(personality->delay_us.receive);
	if (queue)
		queue->last_due = completion.due = later(completion.due, queue->last_due);
	cq->last_due = later(completion.due, cq->last_due);
	cq->held[cq->held_count++] = completion;
	return completion.due;
}

/* Providers write only these four members of a failed completion. */
static struct ibv_wc failure(uint64_t id, enum ibv_wc_status status, uint32_t qp_number)
{
	struct ibv_wc wc;

	memset(&wc, UNWRITTEN, sizeof(wc));
	wc.wr_id = id;
	wc.status = status;
	wc.vendor_err = 0;
	wc.qp_num = qp_number;
	return wc;
}

void flush_in_software(struct work_queue *queue, bool raises_event)
{
	queue->has_failed = true;
	for (; queue->completed < queue->posted; queue->completed++) {
		uint64_t number = queue->completed, id = queue->ring[number % queue->depth].id;
		struct ibv_wc wc = failure(id, IBV_WC_WR_FLUSH_ERR, queue->qp->number);
		long due = hold(queue->cq, (struct completion){ wc, queue, number, 0, !raises_event });

		if (raises_event)
			schedule_event(queue->cq, due, personality->flush_always_raises_event);
	}
}

static struct work_queue *queue_of(const struct cq *cq, uint64_t id)
{
	struct work_queue *queue = cq->queues;

	while (queue && id - (uintptr_t)queue->ring >= queue->depth * sizeof(*queue->ring))
		queue = queue->next_in_cq;
	return queue;
}

static void take(struct cq *cq, const struct ibv_wc *wc)
{
	struct work_queue *queue = queue_of(cq, wc->wr_id);
	struct completion completion = { .wc = *wc, .queue = queue };
	bool has_failed = wc->status != IBV_WC_SUCCESS;

	if (queue) {
		const struct work *work = (const struct work *)(uintptr_t)wc->wr_id;

		if (queue->has_failed && personality->flushes_in_software)
			return;
		if (has_failed)
			queue->qp->is_closed = queue->qp->has_failed = queue->has_failed = true;
		/* The software flush follows, and begins with the unsignalled sends before this one. */
		if (wc->status == IBV_WC_WR_FLUSH_ERR && personality->flushes_in_software)
			return;
		completion.wc.wr_id = work->id;
		completion.number = work->number;
		queue->completed = work->number + 1;
	}
	if (has_failed)
		completion.wc = failure(completion.wc.wr_id, wc->status, wc->qp_num);
	schedule_event(cq, hold(cq, completion), false);
}

static bool is_due_a_flush(const struct work_queue *queue)
{
	const struct qp *qp = queue->qp;

	/* Receives go on until their own flush, so that none is dropped after its data was placed. */
	return queue->has_failed || (qp->has_failed && queue == &qp->sends) ||
	       (queue->saw_disconnected && personality->flush_precedes_disconnected);
}

void collect_completions(struct cq *cq)
{
	struct ibv_wc batch[BATCH];
	int count;

	if (is_disassociated)
		return;
	while ((count = device_ops.poll_cq(cq->verbs, BATCH, batch)) > 0)
		for (int i = 0; i < count; i++)
			take(cq, &batch[i]);
	for (struct work_queue *queue = cq->queues; queue; queue = queue->next_in_cq)
		if (personality->flushes_in_software && is_due_a_flush(queue))
			flush_in_software(queue, true);
}

static void collect_for_queue(struct work_queue *queue)
{
	pthread_mutex_lock(&queue->cq->lock);
	queue->saw_disconnected = queue->qp->is_disconnected;
	collect_completions(queue->cq);
	pthread_mutex_unlock(&queue->cq->lock);
}

void collect_for_qp(struct qp *qp)
{
	collect_for_queue(&qp->receives);
	collect_for_queue(&qp->sends);
}

/* What the peer sent before it closed is in the CQ by the time that the close is reported. */
static bool is_visible(const struct completion *completion, long now)
{
	const struct work_queue *queue = completion->queue;

	if (completion->due <= now)
		return true;
	if (!queue || !queue->saw_disconnected)
		return false;
	return personality->flush_precedes_disconnected ||
	       (queue == &queue->qp->receives && completion->wc.status == IBV_WC_SUCCESS);
}

int poll_cq(struct ibv_cq *verbs, int wanted, struct ibv_wc *found)
{
	struct cq *cq = record_of(verbs);
	int count = 0, kept = 0;

	pthread_mutex_lock(&cq->lock);

	/* Taken first, so that even on a slow machine no poll finds what it has just delayed. */
	long now = now_us();

	collect_completions(cq);
	for (int i = 0; i < cq->held_count; i++) {
		const struct completion *completion = &cq->held[i];

		if (count == wanted || !is_visible(completion, now)) {
			cq->held[kept++] = *completion;
			continue;
		}
		found[count++] = completion->wc;
		if (completion->queue)
			completion->queue->freed = completion->number + 1;
	}
	cq->held_count = kept;
	pthread_mutex_unlock(&cq->lock);
	return count;
}

/* Only a completion that is not yet visible raises the event. */
int req_notify_cq(struct ibv_cq *verbs, int solicited_only)
{
	struct cq *cq = record_of(verbs);

	pthread_mutex_lock(&cq->lock);

	int error = is_disassociated ? 0 : device_ops.req_notify_cq(verbs, solicited_only);

	if (cq->channel) {
		collect_completions(cq);

		long now = now_us();

		arm_channel(cq, now);
		for (int i = 0; i < cq->held_count; i++)
			if (!is_visible(&cq->held[i], now) && !cq->held[i].is_unannounced)
				schedule_event(cq, cq->held[i].due, false);
	}
	pthread_mutex_unlock(&cq->lock);
	return error;
}
