/* Channels and ids up to the point of connecting. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "trace.h"

CASE(channel_and_event_names)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event = NULL;

	CHECK(channel);

	int fd = channel->fd;

	TRACE(fcntl(fd, F_GETFD));
	TRACE(fcntl(fd, F_GETFL) & (O_ACCMODE | O_NONBLOCK));
	CHECK_EQ(fcntl(fd, F_SETFL, O_NONBLOCK), 0);
	TRACE(rdma_get_cm_event(channel, &event));
	TRACE(rdma_get_cm_event(channel, NULL));
	TRACE(rdma_ack_cm_event(NULL));
	rdma_destroy_event_channel(channel);
	TRACE(fcntl(fd, F_GETFD));
	for (int type = -1; type <= RDMA_CM_EVENT_INTERNAL + 1; type++)
		printf("event %d is %s\n", type, rdma_event_str(type));
}

CASE(create_in_each_port_space)
{
	const int spaces[] = { RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB, RDMA_PS_IPOIB, 0, 0x1234 };

	for (size_t i = 0; i < sizeof(spaces) / sizeof(*spaces); i++) {
		struct rdma_cm_id *id = NULL;

		if (TRACE(rdma_create_id(NULL, &id, NULL, spaces[i]))) {
			TRACE_TRUE(id == NULL);
			continue;
		}

		int fd = id->channel->fd;

		trace_id(id);
		TRACE(rdma_destroy_id(id));
		TRACE(fcntl(fd, F_GETFD));
	}
}

static void bind_and_listen(enum rdma_port_space ps, struct sockaddr *address)
{
	struct rdma_cm_id *id = cm_new_id("id", ps);

	if (!TRACE(rdma_bind_addr(id, address))) {
		trace_id(id);
		TRACE(rdma_listen(id, 0));
	}
	trace_id(id);
	cm_free_id(id);
}

CASE(bind_each_kind_of_address)
{
	bind_and_listen(RDMA_PS_TCP, address_of_server(AF_INET));
	bind_and_listen(RDMA_PS_TCP, address_of_client(AF_INET));
	bind_and_listen(RDMA_PS_TCP, address_of("0.0.0.0", address_port()));
	bind_and_listen(RDMA_PS_TCP, address_of("::", 0));
	bind_and_listen(RDMA_PS_TCP, address_of("127.0.0.1", 0));
	bind_and_listen(RDMA_PS_UDP, address_of_server(AF_INET));
	bind_and_listen(RDMA_PS_IPOIB, address_of_server(AF_INET));
	bind_and_listen(RDMA_PS_IB, address_as_ib(address_of("::", address_port())));
}

CASE(bind_ipv6_and_af_ib)
{
	bind_and_listen(RDMA_PS_TCP, address_of_server(AF_INET6));
	bind_and_listen(RDMA_PS_IB, address_of_server(AF_IB));
}

CASE(bind_failures)
{
	struct rdma_cm_id *listener = cm_listen(RDMA_PS_TCP, address_of_server(AF_INET));
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);
	struct sockaddr_storage local = { .ss_family = AF_UNIX };

	TRACE(rdma_bind_addr(id, NULL));
	TRACE(rdma_bind_addr(id, (struct sockaddr *)&local));
	TRACE(rdma_bind_addr(id, address_of("203.0.113.99", 0)));
	TRACE(rdma_bind_addr(id, address_of_server(AF_INET)));
	trace_id(id);
	TRACE(rdma_bind_addr(id, address_of_client(AF_INET)));
	TRACE(rdma_bind_addr(id, address_of_client(AF_INET)));
	TRACE(rdma_listen(listener, 1));
	trace_id(id);
}

CASE(calls_in_the_wrong_state)
{
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);
	struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_INIT };
	struct rdma_cm_id *request = NULL;
	int mask = 0;

	for (int bound = 0; bound < 2; bound++) {
		TRACE(rdma_disconnect(id));
		TRACE(rdma_reject(id, NULL, 0));
		TRACE(rdma_reject_ece(id, NULL, 0));
		TRACE(rdma_notify(id, IBV_EVENT_COMM_EST));
		TRACE(rdma_establish(id));
		TRACE(rdma_get_request(id, &request));
		TRACE(rdma_connect(id, NULL));
		TRACE(rdma_init_qp_attr(id, &attributes, &mask));
		TRACE(mask);
		TRACE(rdma_bind_addr(id, address_of_client(AF_INET)));
	}
	TRACE(rdma_resolve_route(id, CM_TIMEOUT_MS));
	cm_expect_nothing(id);
}

CASE(listen_without_binding)
{
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);

	TRACE(rdma_listen(id, -1));
	trace_id(id);
}

CASE(resolve_with_each_kind_of_source)
{
	struct sockaddr *server = address_of_server(AF_INET);
	struct rdma_cm_id *id = cm_bound_id("bound", RDMA_PS_TCP, address_of_client(AF_INET));

	trace_events();
	cm_resolve_addr(id, NULL, server);
	TRACE(rdma_resolve_addr(id, NULL, server, CM_TIMEOUT_MS));
	cm_resolve_route(id);
	TRACE(rdma_resolve_route(id, CM_TIMEOUT_MS));
	cm_free_id(cm_client(RDMA_PS_TCP, NULL, server));
	cm_free_id(cm_client(RDMA_PS_TCP, address_of("0.0.0.0", 0), server));

	/* The destination is in the id as soon as the call returns. */
	id = cm_new_id("early", RDMA_PS_TCP);
	TRACE(rdma_resolve_addr(id, address_of_client(AF_INET), server, CM_TIMEOUT_MS));
	trace_id(id);
	cm_free_id(id);
}

CASE(resolve_failures)
{
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);
	struct rdma_cm_id *sync = cm_new_sync_id("sync", RDMA_PS_TCP);
	struct sockaddr_storage storage = { .ss_family = AF_UNIX };
	struct sockaddr *local = (struct sockaddr *)&storage, *server = address_of_server(AF_INET);
	struct sockaddr *unroutable = address_of("203.0.113.99", 7);

	/* Only there is it certain that no route leads to that address. */
	case_setting("COMPAT_DISPOSABLE");
	trace_events();
	TRACE(rdma_resolve_addr(id, NULL, NULL, 1));
	TRACE(rdma_resolve_addr(id, NULL, local, 1));
	TRACE(rdma_resolve_addr(id, local, server, 1));
	TRACE(rdma_resolve_addr(id, address_of("203.0.113.99", 0), server, 1));
	if (!TRACE(rdma_resolve_addr(id, NULL, unroutable, 100)))
		cm_expect(id, RDMA_CM_EVENT_ADDR_ERROR);
	TRACE(rdma_resolve_addr(sync, NULL, unroutable, 100));
	trace_id(sync);
	TRACE(rdma_destroy_id(sync));
}

static int set_int(struct rdma_cm_id *id, int name, int value)
{
	return rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof(value));
}

CASE(options)
{
	struct rdma_cm_id *first = cm_new_id("first", RDMA_PS_TCP);
	struct rdma_cm_id *second = cm_new_id("second", RDMA_PS_TCP);
	struct rdma_cm_id *ipv6 = cm_new_id("ipv6", RDMA_PS_TCP);
	struct ibv_path_data path = { 0 };
	uint8_t byte = 1;

	TRACE(set_int(first, RDMA_OPTION_ID_REUSEADDR, 1));
	TRACE(set_int(second, RDMA_OPTION_ID_REUSEADDR, 1));
	TRACE(rdma_bind_addr(first, address_of_server(AF_INET)));
	TRACE(rdma_bind_addr(second, address_of_server(AF_INET)));
	TRACE(rdma_listen(first, 1));
	TRACE(set_int(ipv6, RDMA_OPTION_ID_AFONLY, 1));
	TRACE(rdma_bind_addr(ipv6, address_of("::", address_port())));

	TRACE(set_int(first, RDMA_OPTION_ID_TOS, 1));
	TRACE(set_int(first, RDMA_OPTION_ID_ACK_TIMEOUT, 1));
	TRACE(set_int(first, 99, 1));
	TRACE(rdma_set_option(first, 99, 0, &byte, 1));
	TRACE(rdma_set_option(first, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &byte, 1));
	TRACE(rdma_set_option(first, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &byte, 0));
	TRACE(rdma_set_option(first, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, NULL, 1));
	TRACE(rdma_set_option(first, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path, 1));
	TRACE(rdma_set_option(first, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path, sizeof(path)));
}

CASE(migrate_between_channels_and_modes)
{
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);
	struct rdma_event_channel *first = id->channel, *second = rdma_create_event_channel();
	struct pollfd old = { .fd = first->fd, .events = POLLIN };

	trace_events();
	TRACE(rdma_resolve_addr(id, address_of_client(AF_INET), address_of_server(AF_INET),
				CM_TIMEOUT_MS));
	TRACE(poll(&old, 1, CM_TIMEOUT_MS));
	TRACE(rdma_migrate_id(id, second));
	TRACE_TRUE(id->channel == second);
	TRACE(poll(&old, 1, 0));
	cm_expect(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	TRACE(rdma_migrate_id(id, second));

	TRACE(rdma_migrate_id(id, NULL));
	TRACE_TRUE(id->channel != first && id->channel != second);
	TRACE(rdma_migrate_id(id, NULL));
	TRACE(rdma_resolve_route(id, CM_TIMEOUT_MS));
	trace_id(id);

	int private_fd = id->channel->fd;

	TRACE(rdma_migrate_id(id, first));
	TRACE(fcntl(private_fd, F_GETFD));
	trace_id(id);
	TRACE(rdma_destroy_id(id));
	TRACE(fcntl(first->fd, F_GETFD));
}

static atomic_bool acked;

static void *ack_late(void *event)
{
	/* Only gives a call that fails to wait the time to show it. */
	usleep(50000);
	acked = true;
	rdma_ack_cm_event(event);
	return NULL;
}

static void hold_event(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	pthread_t thread;

	acked = false;
	CHECK_EQ(pthread_create(&thread, NULL, ack_late, cm_await(id, type)), 0);
	pthread_detach(thread);
}

CASE(migrate_and_destroy_wait_for_acks)
{
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);

	TRACE(rdma_resolve_addr(id, NULL, address_of_server(AF_INET), CM_TIMEOUT_MS));
	hold_event(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	TRACE(rdma_migrate_id(id, rdma_create_event_channel()));
	TRACE_TRUE(acked);
	TRACE(rdma_resolve_route(id, CM_TIMEOUT_MS));
	hold_event(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	TRACE(rdma_destroy_id(id));
	TRACE_TRUE(acked);
}
