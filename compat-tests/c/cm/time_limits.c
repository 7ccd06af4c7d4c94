/* RDMACM_CONNECT_TIMEOUT_MS and RDMACM_LINK_DOWN_MS. */
#include <poll.h>
#include <sys/mman.h>

#include "machine.h"
#include "said.h"
#include "sockets.h"

#include <rdma/rdma_verbs.h>

enum { LIMIT_MS = 400 };

static void set_limit(const char *name)
{
	setenv(name, formatted(" %d\r\n", LIMIT_MS), 1);
}

static void expect_silence(struct rdma_cm_id *id)
{
	OK(poll(&(struct pollfd){ id->channel->fd, POLLIN, 0 }, 1, 2 * LIMIT_MS));
}

/* The listener's program never fetches the request. */
static struct cm_pair unanswered(void)
{
	set_limit("RDMACM_CONNECT_TIMEOUT_MS");

	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);

	cm_create_qp(pair.client);
	return pair;
}

CASE(a_connect_ends_and_a_late_server_is_told)
{
	struct rdma_cm_event *event;

	said_start("warn");

	struct cm_pair pair = unanswered();

	CHECK_LASTS(LIMIT_MS, OK(rdma_connect(pair.client, NULL));
		    CHECK_EQ(cm_expect(pair.client, RDMA_CM_EVENT_UNREACHABLE), -ETIMEDOUT));
	SAID("no answer in 400ms");

	pair.server = cm_take_request(pair.listener);
	cm_create_qp(pair.server);
	OK(rdma_accept(pair.server, NULL));
	cm_await_readable(pair.client->channel);
	OK(fcntl(pair.client->channel->fd, F_SETFL, O_NONBLOCK));
	CHECK_ERRNO(rdma_get_cm_event(pair.client->channel, &event), EAGAIN);
	cm_expect(pair.server, RDMA_CM_EVENT_REJECTED);
	cm_free_ends(&pair);
}

CASE(a_synchronous_connect_ends)
{
	struct cm_pair pair = unanswered();

	OK(rdma_migrate_id(pair.client, NULL));
	CHECK_LASTS(LIMIT_MS, CHECK_ERRNO(rdma_connect(pair.client, NULL), ETIMEDOUT));
	CHECK(pair.client->event->event == RDMA_CM_EVENT_UNREACHABLE);
	CHECK_EQ(pair.client->event->status, -ETIMEDOUT);
	rdma_destroy_ep(pair.client);
}

CASE(the_limit_moves_with_the_id)
{
	struct cm_pair pair = unanswered();

	OK(rdma_connect(pair.client, NULL));
	OK(rdma_migrate_id(pair.client, rdma_create_event_channel()));
	cm_await_readable(pair.client->channel);
	OK(rdma_migrate_id(pair.client, rdma_create_event_channel()));
	CHECK_EQ(cm_expect(pair.client, RDMA_CM_EVENT_UNREACHABLE), -ETIMEDOUT);
	cm_free_id(pair.client);
}

CASE(a_reply_that_came_in_time_wins_however_late_it_is_fetched)
{
	setenv("RDMACM_CONNECT_TIMEOUT_MS", "3000", 1);

	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);

	cm_request(&pair, NULL);
	cm_create_qp(pair.server);
	OK(rdma_accept(pair.server, NULL));
	poll(NULL, 0, 3300);
	OK(cm_expect(pair.client, RDMA_CM_EVENT_ESTABLISHED));
	cm_expect_nothing(pair.client);
	OK(cm_expect(pair.server, RDMA_CM_EVENT_ESTABLISHED));
	cm_close(&pair);
}

CASE(nothing_is_written_to_a_channel_that_has_gone)
{
	struct cm_pair pair = unanswered();
	struct rdma_cm_id *other = cm_client(RDMA_PS_TCP, NULL, address_of_server(AF_INET));
	int file = memfd_create("file", 0), number = pair.client->channel->fd;

	cm_create_qp(other);
	OK(rdma_connect(pair.client, NULL));
	OK(rdma_connect(other, NULL));
	CHECK_EQ(dup2(file, other->channel->fd), other->channel->fd);
	rdma_destroy_event_channel(pair.client->channel);

	struct rdma_cm_id *successor = cm_new_id("successor", RDMA_PS_TCP);

	CHECK_EQ(successor->channel->fd, number);
	expect_silence(successor);
	OK(lseek(file, 0, SEEK_END));
}

CASE(an_rsockets_connect_ends)
{
	union address server = server_address(AF_INET);

	unanswered();
	server.in.sin_port = htons(address_port());
	CHECK_LASTS(LIMIT_MS, CHECK_ERRNO(connect_to(tcp_socket(), server), ETIMEDOUT));
}

static void set_link(const char *state)
{
	machine_run(formatted("ip link set $COMPAT_NETDEV carrier %s", state));
}

static struct cm_pair watched_pair(void)
{
	struct cm_pair pair = cm_open(AF_INET);

	OK(rdma_migrate_id(pair.server, rdma_create_event_channel()));
	return pair;
}

CASE(link_down_disconnects_and_leaves_the_asynchronous_events)
{
	struct ibv_async_event event;

	said_start("warn");
	set_limit("RDMACM_LINK_DOWN_MS");

	struct cm_pair pair = watched_pair();

	expect_silence(pair.client);
	CHECK_LASTS(LIMIT_MS, set_link("off"); OK(cm_expect(pair.client, RDMA_CM_EVENT_DISCONNECTED)));
	SAID("disconnected, because its port has been down for 400ms");
	CHECK_EQ(cm_query_qp(pair.client->qp).qp_state, IBV_QPS_ERR);
	OK(cm_expect(pair.server, RDMA_CM_EVENT_DISCONNECTED));
	OK(ibv_get_async_event(pair.client->verbs, &event));
	ibv_ack_async_event(&event);
	OK(rdma_disconnect(pair.client));
	cm_free_ends(&pair);
}

CASE(link_down_for_less_than_the_limit_ends_nothing)
{
	setenv("RDMACM_LINK_DOWN_MS", "60000", 1);

	struct cm_pair pair = watched_pair();

	set_link("off");
	expect_silence(pair.client);
	set_link("on");
	expect_silence(pair.client);
	cm_send(pair.client->qp, pair.server->qp, NULL);
}

CASE(link_down_flushes_a_synchronous_id_that_fetches_nothing)
{
	static char buffer[64];
	struct ibv_wc completion;

	set_limit("RDMACM_LINK_DOWN_MS");

	struct rdma_cm_id *client = watched_pair().client;
	struct ibv_mr *memory = rdma_reg_msgs(client, buffer, sizeof(buffer));

	OK(rdma_migrate_id(client, NULL));
	OK(rdma_post_recv(client, NULL, buffer, sizeof(buffer), memory));
	set_link("off");
	CHECK_EQ(rdma_get_recv_comp(client, &completion), 1);
	CHECK_EQ(completion.status, IBV_WC_WR_FLUSH_ERR);
	OK(rdma_disconnect(client));
	CHECK(client->event->event == RDMA_CM_EVENT_DISCONNECTED);
	rdma_destroy_ep(client);
}

CASE(link_down_resets_an_rsocket)
{
	set_limit("RDMACM_LINK_DOWN_MS");

	struct pair pair = open_pair();

	set_link("off");
	CHECK_ERRNO(next_receive(pair.client), ECONNRESET);
}
