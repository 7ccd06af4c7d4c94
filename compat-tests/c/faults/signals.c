/* Signal handlers, with and without SA_RESTART. */
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/peers.h"
#include "support/usage.h"

static atomic_int handled;

static void count(int signal)
{
	(void)signal;
	handled++;
}

static void handle_with(int flags)
{
	CHECK_EQ(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = count, .sa_flags = flags }, NULL), 0);
}

/* Starts the call, and returns once a handler has run during its sleep. */
static void interrupt(struct thread *thread, void (*call)(void *), void *argument, long system_call)
{
	int before = handled;

	thread_start(thread, call, argument);
	thread_await_sleep(thread, system_call);
	pthread_kill(thread->handle, SIGUSR1);
	while (handled == before)
		usleep(1000);
}

static void expect_eintr(void (*call)(void *), void *argument)
{
	struct thread thread;

	handle_with(0);
	interrupt(&thread, call, argument, SYS_write);
	thread_join(&thread);
}

static void get_no_event(void *channel)
{
	struct rdma_cm_event *event;

	CHECK_ERRNO(rdma_get_cm_event(channel, &event), EINTR);
}

static void get_no_request(void *listener)
{
	struct rdma_cm_id *id;

	CHECK_ERRNO(rdma_get_request(listener, &id), EINTR);
}

static void interrupt_listeners(int round)
{
	struct rdma_cm_id *listener = cm_listen(RDMA_PS_TCP, address_of_server(AF_INET));
	struct rdma_event_channel *channel = listener->channel;

	(void)round;
	expect_eintr(get_no_event, channel);
	CHECK_EQ(rdma_migrate_id(listener, NULL), 0);
	expect_eintr(get_no_request, listener);
	CHECK_EQ(rdma_destroy_id(listener), 0);
	rdma_destroy_event_channel(channel);
}

CASE(end_a_wait_for_an_event)
{
	repeat_without_leaks(interrupt_listeners, 2);
}

static void step_in_vain(void *visit)
{
	CHECK_ERRNO(visit_step(visit), EINTR);
}

static void step(void *visit)
{
	CHECK_EQ(visit_step(visit), 0);
}

/* A visit that is about to connect to a listener that answers only when told to. */
static struct rdma_cm_id *prepare(struct visit *visit)
{
	*visit = (struct visit){ 0 };
	visit_until(visit, CONNECT);
	return cm_listen(RDMA_PS_TCP, address_of_server(AF_INET));
}

static struct rdma_cm_id *answer(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *server = cm_take_request(listener);

	cm_create_qp(server);
	CHECK_EQ(rdma_accept(server, NULL), 0);
	return server;
}

CASE(sa_restart_keeps_a_call_waiting)
{
	struct visit visit;
	struct rdma_cm_id *listener = prepare(&visit);
	struct thread thread;

	handle_with(SA_RESTART);
	interrupt(&thread, step, &visit, SYS_write);
	answer(listener);
	thread_join(&thread);
}

CASE(repeating_an_interrupted_call_resumes_it)
{
	struct visit visit;
	struct rdma_cm_id *listener = prepare(&visit);

	expect_eintr(step_in_vain, &visit);
	expect_eintr(step_in_vain, &visit);

	struct rdma_cm_id *server = answer(listener);

	step(&visit);
	cm_expect(server, RDMA_CM_EVENT_ESTABLISHED);
	cm_send(visit.id->qp, server->qp, NULL);
}

/* visit_step checks that rdma_disconnect ends with its own event, and not with ESTABLISHED. */
CASE(another_call_does_not_get_the_interrupted_ones_event)
{
	struct visit visit;
	struct rdma_cm_id *listener = prepare(&visit);
	struct thread thread;

	expect_eintr(step_in_vain, &visit);

	struct rdma_cm_id *server = answer(listener);

	visit.next = DISCONNECT;
	thread_start(&thread, step, &visit);
	cm_expect(server, RDMA_CM_EVENT_ESTABLISHED);
	cm_expect(server, RDMA_CM_EVENT_DISCONNECTED);
	CHECK_EQ(rdma_disconnect(server), 0);
	thread_join(&thread);
}

static void destroy(void *id)
{
	CHECK_EQ(rdma_destroy_id(id), 0);
}

CASE(do_not_end_a_wait_for_an_ack)
{
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);
	struct thread thread;

	CHECK_EQ(rdma_resolve_addr(id, NULL, address_of_server(AF_INET), CM_TIMEOUT_MS), 0);

	struct rdma_cm_event *held = cm_await(id, RDMA_CM_EVENT_ADDR_RESOLVED);

	handle_with(0);
	interrupt(&thread, destroy, id, SYS_futex);
	thread_await_sleep(&thread, SYS_futex);
	CHECK_EQ(rdma_ack_cm_event(held), 0);
	thread_join(&thread);
}

static atomic_bool storm_is_over;

static void visit_in_a_storm(void *restarts)
{
	for (int i = 0; i < 15; i++)
		for (struct visit visit = { 0 }; visit.next != OVER;)
			CHECK(!visit_step(&visit) || (errno == EINTR && !*(bool *)restarts));
	storm_is_over = true;
}

static void storm(int round)
{
	bool restarts = round % 2;
	struct thread thread;

	handle_with(restarts ? SA_RESTART : 0);
	server_start();
	storm_is_over = false;
	thread_start(&thread, visit_in_a_storm, &restarts);
	for (int i = 0; !storm_is_over; i++) {
		pthread_kill(thread.handle, SIGUSR1);
		usleep(i % 16 * 200);
	}
	thread_join(&thread);
	server_stop();
}

CASE(at_any_moment)
{
	repeat_without_leaks(storm, 2);
}
