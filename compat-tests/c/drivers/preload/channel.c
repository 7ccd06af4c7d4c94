/*
 * Completion events that are as late as their completions. Where a personality has such delays, the
 * program's descriptor is an epoll set of the real channel and a timer. It may then poll as readable
 * before the event is due, and ibv_get_cq_event says EAGAIN. Unlike the kernel's, it does not block
 * in a short read, so the library does without that. Otherwise the channel is the real one.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "shim.h"

struct channel {
	struct ibv_comp_channel verbs, *real;
	int timer;
	pthread_mutex_t lock;
	struct cq *cqs;
};

static bool events_are_late(void)
{
	return personality->delay_us.send || personality->delay_us.receive ||
	       personality->delay_us.flush;
}

static int watch(int set, int fd)
{
	return epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN });
}

static void free_channel(struct channel *channel)
{
	int error = errno;

	close(channel->verbs.fd);
	close(channel->timer);
	REAL(ibv_destroy_comp_channel)(channel->real);
	free(channel);
	errno = error;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	ENTER_VERB(IN_KERNEL, NULL);

	struct ibv_comp_channel *real = REAL(ibv_create_comp_channel)(context);

	if (!real || !events_are_late())
		return real;

	struct channel *channel = malloc(sizeof(*channel));

	if (!channel)
		broken_rule("the model is out of memory");
	*channel = (struct channel){
		.verbs = { .context = context, .fd = epoll_create1(EPOLL_CLOEXEC) },
		.real = real,
		.timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC),
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	if (channel->verbs.fd < 0 || channel->timer < 0 || fcntl(real->fd, F_SETFL, O_NONBLOCK) ||
	    watch(channel->verbs.fd, real->fd) || watch(channel->verbs.fd, channel->timer)) {
		free_channel(channel);
		return NULL;
	}
	return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *verbs)
{
	if (!events_are_late())
		return REAL(ibv_destroy_comp_channel)(verbs);

	struct channel *channel = (struct channel *)verbs;

	if (channel->cqs)
		return EBUSY;
	free_channel(channel);
	return 0;
}

/* The timer is readable from when the first event is due. Setting it clears it. */
static void set_timer(const struct channel *channel)
{
	long first = 0;

	for (const struct cq *cq = channel->cqs; cq; cq = cq->next_in_channel) {
		long due = cq->events_ready ? AT_ONCE : cq->event_due;

		if (due && (!first || due < first))
			first = due;
	}

	struct itimerspec setting = { .it_value = { first / 1000000, first % 1000000 * 1000 } };

	timerfd_settime(channel->timer, TFD_TIMER_ABSTIME, &setting, NULL);
}

static void join_channel(struct cq *cq, struct channel *channel)
{
	pthread_mutex_lock(&channel->lock);
	cq->channel = channel;
	cq->next_in_channel = channel->cqs;
	channel->cqs = cq;
	channel->verbs.refcnt++;
	pthread_mutex_unlock(&channel->lock);
	cq->verbs->channel = &channel->verbs;
}

static void leave_channel(struct cq *cq)
{
	struct channel *channel = cq->channel;
	struct cq **link = &channel->cqs;

	pthread_mutex_lock(&channel->lock);
	while (*link != cq)
		link = &(*link)->next_in_channel;
	*link = cq->next_in_channel;
	channel->verbs.refcnt--;
	set_timer(channel);
	pthread_mutex_unlock(&channel->lock);
	cq->verbs->channel = channel->real;
}

bool create_cq_on(struct cq *cq, struct ibv_comp_channel *verbs, struct ibv_context *context,
		  int depth, void *cq_context, int vector)
{
	struct channel *channel = verbs && events_are_late() ? (struct channel *)verbs : NULL;

	cq->verbs = REAL(ibv_create_cq)(context, depth, cq_context, channel ? channel->real : verbs, vector);
	if (cq->verbs && channel)
		join_channel(cq, channel);
	return cq->verbs;
}

void destroy_cq_on_channel(struct cq *cq)
{
	if (cq->channel)
		leave_channel(cq);
	/* libibverbs waits for these too. */
	while (cq->events_unacknowledged)
		sleep_us(1000);
	forget(cq->verbs);
	if (REAL(ibv_destroy_cq)(cq->verbs))
		broken_rule("the device beneath would not destroy a CQ that has no QP");
}

/* An event that has become due has used up the request for it. */
static void advance(struct cq *cq, long now)
{
	if (cq->event_due && cq->event_due <= now) {
		cq->events_ready++;
		cq->event_due = 0;
		cq->is_armed = false;
	}
}

void arm_channel(struct cq *cq, long now)
{
	pthread_mutex_lock(&cq->channel->lock);
	advance(cq, now);
	cq->is_armed = true;
	pthread_mutex_unlock(&cq->channel->lock);
}

void schedule_event(struct cq *cq, long due, bool unasked)
{
	if (!cq->channel)
		return;
	pthread_mutex_lock(&cq->channel->lock);
	if ((cq->is_armed || unasked) && (!cq->event_due || due < cq->event_due)) {
		cq->event_due = due;
		set_timer(cq->channel);
	}
	pthread_mutex_unlock(&cq->channel->lock);
}

static bool awaits_completion(struct cq *cq)
{
	pthread_mutex_lock(&cq->channel->lock);

	bool awaits = cq->is_armed && !cq->event_due;

	pthread_mutex_unlock(&cq->channel->lock);
	return awaits;
}

/* NULL if it is being destroyed, which cannot finish before its event is acknowledged. */
static struct cq *member_of(struct channel *channel, const struct ibv_cq *verbs)
{
	pthread_mutex_lock(&channel->lock);

	struct cq *cq = channel->cqs;

	while (cq && cq->verbs != verbs)
		cq = cq->next_in_channel;
	pthread_mutex_unlock(&channel->lock);
	return cq;
}

static void answer_real_event(struct cq *cq)
{
	pthread_mutex_lock(&cq->lock);
	collect_completions(cq);
	/* This event was for a completion from before the program's request. */
	if (awaits_completion(cq) && !is_disassociated) {
		device_ops.req_notify_cq(cq->verbs, 0);
		collect_completions(cq);
	}
	pthread_mutex_unlock(&cq->lock);
}

/* Returns the errno that ends the real events: EAGAIN, or EIO after a disassociation. */
static int take_real_events(struct channel *channel)
{
	struct ibv_cq *verbs;
	void *cq_context;

	while (!REAL(ibv_get_cq_event)(channel->real, &verbs, &cq_context)) {
		struct cq *cq = member_of(channel, verbs);

		if (cq)
			answer_real_event(cq);
		REAL(ibv_ack_cq_events)(verbs, 1);
	}
	return errno;
}

static struct cq *take_due_event(struct channel *channel)
{
	struct cq *found = NULL;

	pthread_mutex_lock(&channel->lock);
	for (struct cq *cq = channel->cqs; cq && !found; cq = cq->next_in_channel) {
		advance(cq, now_us());
		if (cq->events_ready) {
			cq->events_ready--;
			cq->events_unacknowledged++;
			found = cq;
			set_timer(channel);
		}
	}
	pthread_mutex_unlock(&channel->lock);
	return found;
}

int ibv_get_cq_event(struct ibv_comp_channel *verbs, struct ibv_cq **found, void **cq_context)
{
	if (!events_are_late())
		return REAL(ibv_get_cq_event)(verbs, found, cq_context);

	struct channel *channel = (struct channel *)verbs;

	while (take_real_events(channel) == EAGAIN) {
		const struct cq *cq = take_due_event(channel);

		if (cq) {
			*found = cq->verbs;
			*cq_context = cq->verbs->cq_context;
			return 0;
		}
		if (fcntl(verbs->fd, F_GETFL) & O_NONBLOCK)
			return errno = EAGAIN, -1;
		if (poll(&(struct pollfd){ .fd = verbs->fd, .events = POLLIN }, 1, -1) < 0)
			break;
	}
	return -1;
}

void ibv_ack_cq_events(struct ibv_cq *verbs, unsigned count)
{
	if (events_are_late())
		((struct cq *)record_of(verbs))->events_unacknowledged -= count;
	else
		REAL(ibv_ack_cq_events)(verbs, count);
}
