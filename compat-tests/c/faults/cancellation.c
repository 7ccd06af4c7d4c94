/* pthread_cancel at every moment of a connection, and in every call that sleeps. */
#include <sys/syscall.h>
#include <unistd.h>

#include "support/peers.h"
#include "support/usage.h"

/* How many more moments this thread lives through, if it is doomed. */
static _Thread_local int moments_left = -1;

static void pass_a_moment(void)
{
	if (moments_left >= 0 && !moments_left--)
		pthread_cancel(pthread_self());
	pthread_testcancel();
}

/*
 * Commands are written to the kernel. libc may act on a cancellation before the system call, or
 * just after it, when the kernel has already given up an event.
 */
ssize_t write(int fd, const void *bytes, size_t length)
{
	extern ssize_t __write(int, const void *, size_t);
	ssize_t result;

	pass_a_moment();
	result = __write(fd, bytes, length);
	pass_a_moment();
	return result;
}

static int doomed_moment;

static void visit_doomed(void *visit)
{
	moments_left = doomed_moment;
	visit_until(visit, OVER);
	moments_left = -1;
}

static void cancel_a_visit_at_each_moment(int round)
{
	bool cancelled = true;
	struct thread thread;

	server_start();
	for (doomed_moment = 0; cancelled; doomed_moment++) {
		struct visit visit = { 0 };

		thread_start(&thread, visit_doomed, &visit);
		cancelled = thread_join(&thread);
		/* It may be too late to repeat the call, but it must not wait for a lost event. */
		if (round && visit.next == CONNECT)
			CHECK(!visit_step(&visit) || errno == EINVAL);
		if (cancelled) {
			visit.next = FREE;
			visit_until(&visit, OVER);
		}
	}
	CHECK(doomed_moment > 20);
	server_stop();
}

CASE(at_each_moment_of_a_connection)
{
	repeat_without_leaks(cancel_a_visit_at_each_moment, 1);
}

static void get_event(void *id)
{
	struct rdma_cm_event *event;

	CHECK_EQ(rdma_get_cm_event(((struct rdma_cm_id *)id)->channel, &event), 0);
	CHECK_EQ(rdma_ack_cm_event(event), 0);
}

static void get_request(void *listener)
{
	struct rdma_cm_id *id;

	FAIL("rdma_get_request returned %d", rdma_get_request(listener, &id));
}

static void cancel_listeners(int round)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);
	struct rdma_event_channel *channel = pair.listener->channel;

	(void)round;
	thread_cancel_asleep(get_event, pair.listener, SYS_write);
	CHECK_EQ(rdma_migrate_id(pair.listener, NULL), 0);
	thread_cancel_asleep(get_request, pair.listener, SYS_write);
	CHECK_EQ(rdma_migrate_id(pair.listener, channel), 0);
	cm_connect(&pair);
	cm_close(&pair);
}

CASE(asleep_until_an_event)
{
	repeat_without_leaks(cancel_listeners, 2);
}

static void destroy(void *id)
{
	FAIL("rdma_destroy_id returned %d", rdma_destroy_id(id));
}

static void make_synchronous(void *id)
{
	FAIL("rdma_migrate_id returned %d", rdma_migrate_id(id, NULL));
}

/* The ack finishes what the cancelled calls began. */
static void cancel_waits_for_an_ack(int round)
{
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);
	struct rdma_event_channel *channel = id->channel;

	(void)round;
	CHECK_EQ(rdma_resolve_addr(id, NULL, address_of_server(AF_INET), CM_TIMEOUT_MS), 0);

	struct rdma_cm_event *held = cm_await(id, RDMA_CM_EVENT_ADDR_RESOLVED);

	thread_cancel_asleep(make_synchronous, id, SYS_futex);
	thread_cancel_asleep(destroy, id, SYS_futex);
	CHECK_EQ(rdma_ack_cm_event(held), 0);
	rdma_destroy_event_channel(channel);
}

CASE(asleep_until_an_ack)
{
	repeat_without_leaks(cancel_waits_for_an_ack, 2);
}

static void get_event_and_lose_it(void *id)
{
	moments_left = 1;
	get_event(id);
}

static void lose_a_request(int round)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);
	struct thread thread;

	(void)round;
	cm_create_qp(pair.client);
	CHECK_EQ(rdma_connect(pair.client, NULL), 0);
	thread_start(&thread, get_event_and_lose_it, pair.listener);
	CHECK(thread_join(&thread));
	cm_expect(pair.client, RDMA_CM_EVENT_REJECTED);
	cm_free_ends(&pair);
	cm_free_id(pair.listener);
}

CASE(a_request_that_is_lost_with_its_thread_is_rejected)
{
	repeat_without_leaks(lose_a_request, 2);
}

static void cancel_as_an_event_arrives(int round)
{
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);
	struct thread thread;

	thread_start(&thread, get_event, id);
	CHECK_EQ(rdma_resolve_addr(id, NULL, address_of_server(AF_INET), CM_TIMEOUT_MS), 0);
	usleep(round * 5);
	pthread_cancel(thread.handle);
	thread_join(&thread);
	cm_free_id(id);
}

CASE(racing_with_an_event)
{
	/* libc loads its unwinder for the first cancellation. */
	cancel_listeners(0);
	repeat_without_leaks(cancel_as_an_event_arrives, 150);
}
