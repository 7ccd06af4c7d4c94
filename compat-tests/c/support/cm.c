#include "cm.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

_Thread_local void (*cm_observer)(const struct rdma_cm_event *event);

static struct rdma_cm_id *id_on(struct rdma_event_channel *channel, const char *name,
				enum rdma_port_space ps)
{
	struct rdma_cm_id *id = NULL;

	CHECK_EQ(rdma_create_id(channel, &id, (void *)name, ps), 0);
	return id;
}

struct rdma_cm_id *cm_new_id(const char *name, enum rdma_port_space ps)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();

	CHECK(channel);
	return id_on(channel, name, ps);
}

struct rdma_cm_id *cm_new_sync_id(const char *name, enum rdma_port_space ps)
{
	return id_on(NULL, name, ps);
}

struct rdma_cm_id *cm_bound_id(const char *name, enum rdma_port_space ps, struct sockaddr *address)
{
	struct rdma_cm_id *id = cm_new_id(name, ps);

	CHECK_EQ(rdma_bind_addr(id, address), 0);
	return id;
}

void cm_free_id(struct rdma_cm_id *id)
{
	struct rdma_event_channel *channel = id->channel;

	rdma_destroy_ep(id);
	rdma_destroy_event_channel(channel);
}

void cm_await_readable(struct rdma_event_channel *channel)
{
	struct pollfd readable = { .fd = channel->fd, .events = POLLIN };

	if (poll(&readable, 1, CM_TIMEOUT_MS) != 1)
		FAIL("no event came");
}

struct rdma_cm_event *cm_next_event(struct rdma_event_channel *channel)
{
	struct rdma_cm_event *event = NULL;

	do {
		if (event)
			rdma_ack_cm_event(event);
		cm_await_readable(channel);
		CHECK_EQ(rdma_get_cm_event(channel, &event), 0);
	} while (event->event == RDMA_CM_EVENT_TIMEWAIT_EXIT);
	if (cm_observer)
		cm_observer(event);
	return event;
}

struct rdma_cm_event *cm_await(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event = cm_next_event(id->channel);

	if (event->event != type || (event->listen_id ? event->listen_id : event->id) != id)
		FAIL("%s waited for %s, but %s got %s with status %d", (char *)id->context,
		     rdma_event_str(type), (char *)event->id->context,
		     rdma_event_str(event->event), event->status);
	return event;
}

int cm_expect(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event = cm_await(id, type);
	int status = event->status;

	CHECK_EQ(rdma_ack_cm_event(event), 0);
	return status;
}

void cm_expect_nothing(struct rdma_cm_id *id)
{
	int flags = fcntl(id->channel->fd, F_GETFL);
	struct rdma_cm_event *event;

	CHECK_EQ(fcntl(id->channel->fd, F_SETFL, flags | O_NONBLOCK), 0);
	while (!rdma_get_cm_event(id->channel, &event)) {
		if (event->event != RDMA_CM_EVENT_TIMEWAIT_EXIT)
			FAIL("%s got %s", (char *)event->id->context, rdma_event_str(event->event));
		rdma_ack_cm_event(event);
	}
	CHECK_EQ(errno, EAGAIN);
	CHECK_EQ(fcntl(id->channel->fd, F_SETFL, flags), 0);
}

struct rdma_cm_id *cm_listen(enum rdma_port_space ps, struct sockaddr *address)
{
	struct rdma_cm_id *listener = cm_bound_id("listener", ps, address);

	CHECK_EQ(rdma_listen(listener, 8), 0);
	return listener;
}

struct rdma_cm_id *cm_take_request(struct rdma_cm_id *listener)
{
	struct rdma_cm_event *event = cm_await(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_cm_id *server = event->id;

	server->context = (void *)"server";
	CHECK_EQ(rdma_ack_cm_event(event), 0);
	return server;
}

void cm_resolve_addr(struct rdma_cm_id *id, struct sockaddr *source, struct sockaddr *destination)
{
	CHECK_EQ(rdma_resolve_addr(id, source, destination, CM_TIMEOUT_MS), 0);
	cm_expect(id, RDMA_CM_EVENT_ADDR_RESOLVED);
}

void cm_resolve_route(struct rdma_cm_id *id)
{
	CHECK_EQ(rdma_resolve_route(id, CM_TIMEOUT_MS), 0);
	cm_expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

struct rdma_cm_id *cm_client(enum rdma_port_space ps, struct sockaddr *source,
			     struct sockaddr *destination)
{
	struct rdma_cm_id *client = cm_new_id("client", ps);

	cm_resolve_addr(client, source, destination);
	cm_resolve_route(client);
	return client;
}

struct ibv_qp_init_attr cm_qp_attributes(enum ibv_qp_type type)
{
	return (struct ibv_qp_init_attr){
		.qp_type = type,
		.cap = { .max_send_wr = 5, .max_recv_wr = 9, .max_send_sge = 1, .max_recv_sge = 1 },
	};
}

void cm_create_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attributes = cm_qp_attributes(id->qp_type);

	if (!id->qp)
		CHECK_EQ(rdma_create_qp(id, NULL, &attributes), 0);
}

struct cm_pair cm_prepare(enum rdma_port_space ps, int family)
{
	struct cm_pair pair = { .listener = cm_listen(ps, address_of_server(family)) };

	pair.client = cm_client(ps, address_of_client(family), address_of_server(family));
	return pair;
}

void cm_request(struct cm_pair *pair, struct rdma_conn_param *parameters)
{
	cm_create_qp(pair->client);
	CHECK_EQ(rdma_connect(pair->client, parameters), 0);
	pair->server = cm_take_request(pair->listener);
}

void cm_accept(struct cm_pair *pair, struct rdma_conn_param *parameters)
{
	cm_create_qp(pair->server);
	CHECK_EQ(rdma_accept(pair->server, parameters), 0);
	cm_expect(pair->client, RDMA_CM_EVENT_ESTABLISHED);
	if (pair->server->qp_type != IBV_QPT_UD)
		cm_expect(pair->server, RDMA_CM_EVENT_ESTABLISHED);
}

void cm_connect(struct cm_pair *pair)
{
	cm_request(pair, NULL);
	cm_accept(pair, NULL);
	cm_send(pair->client->qp, pair->server->qp, NULL);
	cm_send(pair->server->qp, pair->client->qp, NULL);
}

struct cm_pair cm_open(int family)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, family);

	cm_connect(&pair);
	return pair;
}

void cm_disconnect(struct cm_pair *pair)
{
	CHECK_EQ(rdma_disconnect(pair->client), 0);
	cm_expect(pair->server, RDMA_CM_EVENT_DISCONNECTED);
	/* iWARP has closed both ends by now, and may refuse. */
	if (pair->server->verbs->device->transport_type == IBV_TRANSPORT_IB)
		CHECK_EQ(rdma_disconnect(pair->server), 0);
	cm_expect(pair->client, RDMA_CM_EVENT_DISCONNECTED);
}

void cm_free_ends(struct cm_pair *pair)
{
	cm_free_id(pair->client);
	if (pair->server)
		rdma_destroy_ep(pair->server);
	pair->client = pair->server = NULL;
}

void cm_close(struct cm_pair *pair)
{
	cm_disconnect(pair);
	cm_free_ends(pair);
	cm_free_id(pair->listener);
}

static void await_completion(struct ibv_cq *cq)
{
	struct ibv_wc completion;

	for (int waited_ms = 0; ibv_poll_cq(cq, 1, &completion) != 1; waited_ms++) {
		CHECK(waited_ms < CM_TIMEOUT_MS);
		usleep(1000);
	}
	CHECK_EQ(completion.status, IBV_WC_SUCCESS);
}

void cm_send(struct ibv_qp *from, struct ibv_qp *to, struct rdma_ud_param *to_datagram)
{
	char sent[] = "a message", received[sizeof(struct ibv_grh) + sizeof(sent)] = "";
	struct ibv_mr *source = ibv_reg_mr(from->pd, sent, sizeof(sent), 0);
	struct ibv_mr *sink = ibv_reg_mr(to->pd, received, sizeof(received), IBV_ACCESS_LOCAL_WRITE);
	struct ibv_ah *path = to_datagram ? ibv_create_ah(from->pd, &to_datagram->ah_attr) : NULL;

	CHECK(source && sink && (path || !to_datagram));

	struct ibv_sge out = { (uintptr_t)sent, sizeof(sent), source->lkey };
	struct ibv_sge in = { (uintptr_t)received, sizeof(received), sink->lkey };
	struct ibv_recv_wr receive = { .sg_list = &in, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr *bad_send, send = {
		.sg_list = &out, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED,
	};

	if (path) {
		send.wr.ud.ah = path;
		send.wr.ud.remote_qpn = to_datagram->qp_num;
		send.wr.ud.remote_qkey = to_datagram->qkey;
	}
	if (to->srq)
		CHECK_EQ(ibv_post_srq_recv(to->srq, &receive, &bad_receive), 0);
	else
		CHECK_EQ(ibv_post_recv(to, &receive, &bad_receive), 0);
	CHECK_EQ(ibv_post_send(from, &send, &bad_send), 0);
	await_completion(from->send_cq);
	await_completion(to->recv_cq);
	CHECK(!strcmp(received + (path ? sizeof(struct ibv_grh) : 0), sent));
	CHECK(!ibv_dereg_mr(source) && !ibv_dereg_mr(sink) && !(path && ibv_destroy_ah(path)));
}

struct ibv_qp_attr cm_query_qp(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr created;
	struct ibv_qp_attr attributes = { 0 };

	CHECK_EQ(ibv_query_qp(qp, &attributes, IBV_QP_DEST_QPN * 2 - 1, &created), 0);
	return attributes;
}
