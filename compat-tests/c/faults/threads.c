/* Threads that use the library, and the same objects, at once. */
#include <sys/syscall.h>
#include <unistd.h>

#include "child.h"
#include "support/peers.h"
#include "support/usage.h"

static void use_first(void *argument)
{
	struct ibv_pd *_Atomic *shared = argument, *first = NULL;
	struct rdma_cm_id *id = cm_bound_id("id", RDMA_PS_TCP, address_of_client(AF_INET));
	struct ibv_context **context, **devices = rdma_get_devices(NULL);

	for (context = devices; *context != id->verbs; context++)
		CHECK(*context);
	CHECK(atomic_compare_exchange_strong(shared, &first, id->pd) || first == id->pd);
	cm_create_qp(id);
	rdma_free_devices(devices);
	cm_free_id(id);
}

static void use_first_from_sixteen(void)
{
	struct ibv_pd *_Atomic shared = NULL;

	threads_race(16, use_first, &shared);
}

CASE(first_use_from_sixteen)
{
	for (int i = 0; i < 5; i++)
		CHECK(child_succeeds(use_first_from_sixteen));
}

static void visit_a_few_times(void *unused)
{
	(void)unused;
	for (int i = 0; i < 5; i++)
		visit_until(&(struct visit){ 0 }, OVER);
}

static void visit_from_eight(int round)
{
	(void)round;
	server_start();
	threads_race(8, visit_a_few_times, NULL);
	server_stop();
}

CASE(connect_in_a_loop)
{
	repeat_without_leaks(visit_from_eight, 2);
}

static struct pump pumps[2];
static atomic_int fetched;

/* An event's id, with its context, must last until the ack. A request is turned away. */
static void inspect(struct rdma_cm_event *event)
{
	struct rdma_cm_id *request = event->listen_id ? event->id : NULL;

	sched_yield();
	CHECK(event->id->context == pumps && (!request || event->listen_id->context == pumps));
	fetched++;
	CHECK_EQ(rdma_ack_cm_event(event), 0);
	if (request)
		CHECK_EQ(rdma_destroy_id(request), 0);
}

static struct rdma_cm_id *pumped_id(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id = NULL;

	CHECK_EQ(rdma_create_id(channel, &id, pumps, RDMA_PS_TCP), 0);
	return id;
}

static struct rdma_cm_id *resolving_id(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id = pumped_id(channel);

	CHECK_EQ(rdma_resolve_addr(id, NULL, address_of_server(AF_INET), CM_TIMEOUT_MS), 0);
	return id;
}

static void await_fetched(int count)
{
	for (int waited = 0; fetched < count; waited++) {
		CHECK(waited < CM_TIMEOUT_MS);
		usleep(1000);
	}
}

/* Varies who wins a race. Every order must work. */
static void dawdle(int round)
{
	if (round % 8)
		usleep(round % 8 * round % 1500);
}

static void with_pumps(void (*round)(int), int count)
{
	pump_start(&pumps[0], inspect);
	pump_start(&pumps[1], inspect);
	for (int i = 0; i < count; i++)
		round(i);
	pump_stop(&pumps[0]);
	pump_stop(&pumps[1]);
}

#define RACE(name, count)                          \
	static void all_of_##name(int unused)      \
	{                                          \
		(void)unused;                      \
		with_pumps(name, count);           \
	}                                          \
	CASE(name##_while_its_events_are_fetched)  \
	{                                          \
		repeat_without_leaks(all_of_##name, 1); \
		CHECK(fetched > 0);                \
	}

static void destroy_an_id(int round)
{
	struct rdma_cm_id *id = resolving_id(pumps[0].channel);

	dawdle(round);
	CHECK_EQ(rdma_destroy_id(id), 0);
}
RACE(destroy_an_id, 200)

/* No event is lost or repeated on the way. */
static void migrate_an_id(int round)
{
	int before = fetched;
	struct rdma_cm_id *id = resolving_id(pumps[0].channel);

	dawdle(round);
	for (int i = 1; i <= 3; i++)
		CHECK_EQ(rdma_migrate_id(id, pumps[i % 2].channel), 0);

	/* The kernel wakes a sleeper for a new event, but not for one that has moved. */
	struct rdma_cm_id *alarm = resolving_id(pumps[1].channel);

	await_fetched(before + 2);
	CHECK(id->verbs);
	CHECK(!rdma_destroy_id(id) && !rdma_destroy_id(alarm));
	CHECK_EQ(fetched, before + 2);
}
RACE(migrate_an_id, 100)

/* Fetching the server's reply moves the client's QP. */
static void destroy_a_qp(int round)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);
	struct rdma_event_channel *own = pair.client->channel;
	int before = fetched;

	pair.client->context = pumps;
	CHECK_EQ(rdma_migrate_id(pair.client, pumps[0].channel), 0);
	rdma_destroy_event_channel(own);
	cm_request(&pair, NULL);
	cm_create_qp(pair.server);
	CHECK_EQ(rdma_accept(pair.server, NULL), 0);
	dawdle(round);
	rdma_destroy_qp(pair.client);
	await_fetched(before + 1);
	CHECK_EQ(rdma_destroy_id(pair.client), 0);
	rdma_destroy_ep(pair.server);
	cm_free_id(pair.listener);
}
RACE(destroy_a_qp, 30)

static void destroy_a_listener(int round)
{
	struct rdma_cm_id *listener = pumped_id(pumps[0].channel), *clients[3];

	CHECK_EQ(rdma_bind_addr(listener, address_of(case_setting("COMPAT_SERVER_ADDR"), 0)), 0);
	CHECK_EQ(rdma_listen(listener, 8), 0);
	for (int i = 0; i < 3; i++)
		clients[i] = cm_client(RDMA_PS_TCP, NULL, rdma_get_local_addr(listener));
	for (int i = 0; i < 3; i++) {
		struct rdma_conn_param parameters = { .qp_num = 1000 + round * 3 + i };

		CHECK_EQ(rdma_connect(clients[i], &parameters), 0);
	}
	dawdle(round);
	CHECK_EQ(rdma_destroy_id(listener), 0);
	for (int i = 0; i < 3; i++) {
		cm_expect(clients[i], RDMA_CM_EVENT_REJECTED);
		cm_free_id(clients[i]);
	}
}
RACE(destroy_a_listener, 30)

static void move_to_a_new_channel(void *id)
{
	CHECK_EQ(rdma_migrate_id(id, rdma_create_event_channel()), 0);
}

CASE(migration_waits_for_a_held_event_and_takes_the_queued_one)
{
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);
	struct thread mover;

	CHECK_EQ(rdma_resolve_addr(id, NULL, address_of_server(AF_INET), CM_TIMEOUT_MS), 0);

	struct rdma_cm_event *held = cm_await(id, RDMA_CM_EVENT_ADDR_RESOLVED);

	CHECK_EQ(rdma_resolve_route(id, CM_TIMEOUT_MS), 0);
	cm_await_readable(id->channel);
	thread_start(&mover, move_to_a_new_channel, id);
	thread_await_sleep(&mover, SYS_futex);
	CHECK_EQ(rdma_ack_cm_event(held), 0);
	thread_join(&mover);
	cm_expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

CASE(a_queued_request_follows_its_listener)
{
	for (int moves = 1; moves <= 3; moves++) {
		struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);

		cm_create_qp(pair.client);
		CHECK_EQ(rdma_connect(pair.client, NULL), 0);
		cm_await_readable(pair.listener->channel);
		for (int i = 0; i < moves; i++)
			move_to_a_new_channel(pair.listener);
		pair.server = cm_take_request(pair.listener);
		cm_accept(&pair, NULL);
		cm_close(&pair);
	}
}
