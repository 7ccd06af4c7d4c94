#include "peers.h"

static void fetch_events(void *argument)
{
	struct pump *pump = argument;
	struct rdma_cm_event *event;

	for (;;) {
		CHECK_EQ(rdma_get_cm_event(pump->channel, &event), 0);
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
		pump->handle(event);
		pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
	}
}

void pump_start(struct pump *pump, void (*handle)(struct rdma_cm_event *event))
{
	pump->channel = rdma_create_event_channel();
	pump->handle = handle;
	CHECK(pump->channel);
	thread_start(&pump->thread, fetch_events, pump);
}

static void pump_halt(struct pump *pump)
{
	pthread_cancel(pump->thread.handle);
	CHECK(thread_join(&pump->thread));
}

void pump_stop(struct pump *pump)
{
	pump_halt(pump);
	rdma_destroy_event_channel(pump->channel);
}

enum { MAX_GUESTS = 256 };

static struct pump server;
static struct rdma_cm_id *listener, *guests[MAX_GUESTS];

static void dismiss(struct rdma_cm_id **guest)
{
	if (*guest)
		rdma_destroy_ep(*guest);
	*guest = NULL;
}

static void serve(struct rdma_cm_event *event)
{
	enum rdma_cm_event_type type = event->event;
	struct rdma_cm_id *id = event->id, **guest = guests;

	CHECK_EQ(rdma_ack_cm_event(event), 0);
	if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		struct ibv_qp_init_attr attributes = cm_qp_attributes(IBV_QPT_RC);

		while (*guest)
			CHECK(++guest < guests + MAX_GUESTS);
		*guest = id;
		id->context = guest;
		if (rdma_create_qp(id, NULL, &attributes) || rdma_accept(id, NULL))
			dismiss(guest);
	} else if (type != RDMA_CM_EVENT_ESTABLISHED) {
		dismiss(id->context);
	}
}

void server_start(void)
{
	pump_start(&server, serve);
	CHECK_EQ(rdma_create_id(server.channel, &listener, "listener", RDMA_PS_TCP), 0);
	CHECK_EQ(rdma_bind_addr(listener, address_of_server(AF_INET)), 0);
	CHECK_EQ(rdma_listen(listener, MAX_GUESTS), 0);
}

void server_stop(void)
{
	pump_halt(&server);
	for (int i = 0; i < MAX_GUESTS; i++)
		dismiss(&guests[i]);
	cm_free_id(listener);
}

int visit_step(struct visit *visit)
{
	struct ibv_qp_init_attr attributes = cm_qp_attributes(IBV_QPT_RC);
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP };
	int result = 0;

	switch (visit->next) {
	case LOOK_UP:
		result = rdma_getaddrinfo(case_setting("COMPAT_SERVER_ADDR"), address_service(),
					  &hints, &visit->info);
		break;
	case CREATE:
		result = rdma_create_ep(&visit->id, visit->info, NULL, &attributes);
		break;
	case CONNECT:
		result = rdma_connect(visit->id, NULL);
		CHECK(result || visit->id->event->event == RDMA_CM_EVENT_ESTABLISHED);
		break;
	case DISCONNECT:
		result = rdma_disconnect(visit->id);
		CHECK(result || visit->id->event->event == RDMA_CM_EVENT_DISCONNECTED);
		break;
	default:
		if (visit->id)
			rdma_destroy_ep(visit->id);
		rdma_freeaddrinfo(visit->info);
	}
	visit->next += !result;
	return result;
}

void visit_until(struct visit *visit, unsigned step)
{
	while (visit->next < step)
		if (visit_step(visit))
			FAIL("step %d of a visit", visit->next);
}
