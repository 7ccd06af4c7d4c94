/* The connection manager alone. One thread drives both ends of a connection. */
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cm.h"
#include "measure.h"
#include "workers.h"

enum { CONNECTIONS_IN_BATCH = 40 };

static struct route {
	struct rdma_cm_id *listener;
	struct rdma_event_channel *channel;
	struct sockaddr *server;
} routes[MAX_WORKERS];

static struct cm_pair *pairs;
static struct rdma_cm_id **ids;
static struct ibv_cq *shared_cq;
static pid_t children[BATCHES];
static int opened, closed;

static void prepare_route(int worker)
{
	struct route *route = &routes[worker];

	route->server = address_of(case_setting("COMPAT_SERVER_ADDR"), address_port() + worker);
	/* On every address, as most servers are. Such a listener holds no device. */
	route->listener = cm_listen(RDMA_PS_TCP, address_of("0.0.0.0", address_port() + worker));
	CHECK((route->channel = rdma_create_event_channel()));
}

/* Without a CQ, the library makes two, each with a descriptor. */
static void create_qp_on(struct rdma_cm_id *id, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr attributes = cm_qp_attributes(IBV_QPT_RC);

	attributes.send_cq = attributes.recv_cq = cq;
	CHECK_EQ(rdma_create_qp(id, NULL, &attributes), 0);
}

static struct cm_pair open_pair(const struct route *route, struct ibv_cq *cq)
{
	struct cm_pair pair = { .listener = route->listener };

	CHECK_EQ(rdma_create_id(route->channel, &pair.client, (void *)"client", RDMA_PS_TCP), 0);
	cm_resolve_addr(pair.client, NULL, route->server);
	cm_resolve_route(pair.client);
	create_qp_on(pair.client, cq);
	cm_request(&pair, NULL);
	create_qp_on(pair.server, cq);
	cm_accept(&pair, NULL);
	return pair;
}

static void close_pair(struct cm_pair pair)
{
	cm_disconnect(&pair);
	rdma_destroy_ep(pair.client);
	rdma_destroy_ep(pair.server);
}

static void open_and_close(int worker)
{
	close_pair(open_pair(&routes[worker], NULL));
}

CASE(cm_connections)
{
	for (int i = 0; i < worker_count(); i++)
		prepare_route(i);
	report_rate(open_and_close, CONNECTIONS_IN_BATCH);
}

/* Reports the cost of one object, when $SIZE are made and then all destroyed, oldest first. */
static void report_held(void (*make)(void), void (*destroy)(void))
{
	int in_batch = size_wanted() / BATCHES;

	CHECK(in_batch > 0);

	double making = measure(make, in_batch).elapsed_us;

	report("us", making + measure(destroy, in_batch).elapsed_us);
}

static void open_next_pair(void)
{
	pairs[opened++] = open_pair(&routes[0], shared_cq);
}

static void close_next_pair(void)
{
	close_pair(pairs[closed++]);
}

CASE(held_connections)
{
	prepare_route(0);
	CHECK((shared_cq = ibv_create_cq(open_pair(&routes[0], NULL).client->verbs, 1, NULL, NULL, 0)));
	CHECK((pairs = calloc(size_wanted(), sizeof(*pairs))));
	report_held(open_next_pair, close_next_pair);
}

static void create_next_id(void)
{
	CHECK_EQ(rdma_create_id(routes[0].channel, &ids[opened++], NULL, RDMA_PS_TCP), 0);
}

static void destroy_next_id(void)
{
	CHECK_EQ(rdma_destroy_id(ids[closed++]), 0);
}

CASE(held_ids)
{
	prepare_route(0);
	CHECK((ids = calloc(size_wanted(), sizeof(*ids))));
	report_held(create_next_id, destroy_next_id);
}

/* Ends the parent's wait once connected, so that exiting is not part of the time. */
CASE(one_connection)
{
	prepare_route(0);
	open_pair(&routes[0], NULL);
	CHECK_EQ(raise(SIGSTOP), 0);
}

static void start_and_connect(void)
{
	char *arguments[] = { "/proc/self/exe", "one_connection", NULL };
	pid_t *child = &children[opened++];
	int status;

	CHECK_EQ(posix_spawn(child, arguments[0], NULL, NULL, arguments, environ), 0);
	CHECK_EQ(waitpid(*child, &status, WUNTRACED), *child);
	CHECK(WIFSTOPPED(status));
}

CASE(process_start)
{
	/* This process has shown which library loads, and the witness would add to the time. */
	unsetenv("LD_AUDIT");
	report("us", measure(start_and_connect, 1).elapsed_us);

	clockid_t last_child;

	CHECK_EQ(clock_getcpuclockid(children[opened - 1], &last_child), 0);
	report("cpu_us", read_us(last_child));
	for (int i = 0; i < opened; i++) {
		CHECK_EQ(kill(children[i], SIGKILL), 0);
		CHECK_EQ(waitpid(children[i], NULL, 0), children[i]);
	}
}
