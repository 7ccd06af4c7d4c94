/* Devices that are missing, come and go, or cannot be opened. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cm.h"
#include "container.h"
#include "machine.h"
#include "support/thread.h"
#include "support/usage.h"

#define ADD_DEVICE "rdma link add $COMPAT_DEVICE type rxe netdev $COMPAT_NETDEV"
#define REMOVE_DEVICE "rdma link delete $COMPAT_DEVICE"

static int count_devices(void)
{
	int count = -1;

	rdma_free_devices(rdma_get_devices(&count));
	return count;
}

static int open_channel(void)
{
	return rdma_create_event_channel() ? 0 : -1;
}

CASE(none_at_first)
{
	struct rdma_addrinfo *info;
	struct rdma_cm_id *id;

	machine_run(REMOVE_DEVICE);
	CHECK_ERRNO(open_channel(), ENODEV);
	CHECK_ERRNO(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP), ENODEV);
	CHECK_ERRNO(rdma_getaddrinfo(case_setting("COMPAT_SERVER_ADDR"), "1", NULL, &info), ENODEV);
	CHECK_EQ(count_devices(), 0);
	machine_run(ADD_DEVICE);
	connect_once();
}

static void run(void *command)
{
	machine_run(command);
}

static void await_removal(struct rdma_event_channel *channel, int ids)
{
	while (ids > 0) {
		struct rdma_cm_event *event = cm_next_event(channel);

		/* The kernel may close one end before it has told the other. */
		if (event->event != RDMA_CM_EVENT_DISCONNECTED) {
			CHECK_EQ(event->event, RDMA_CM_EVENT_DEVICE_REMOVAL);
			ids--;
		}
		CHECK_EQ(rdma_ack_cm_event(event), 0);
	}
}

static void remove_and_add(int round)
{
	struct cm_pair pair = cm_open(AF_INET);
	struct thread remover;

	(void)round;
	thread_start(&remover, run, REMOVE_DEVICE);
	await_removal(pair.client->channel, 1);
	await_removal(pair.listener->channel, 2);
	rdma_disconnect(pair.client);
	CHECK_EQ(rdma_resolve_route(pair.server, CM_TIMEOUT_MS), -1);
	cm_free_ends(&pair);
	cm_free_id(pair.listener);
	/* Listing closes what has gone, and only then does Soft-RoCE's removal end. */
	while (count_devices() > 0)
		usleep(1000);
	thread_join(&remover);
	machine_run(ADD_DEVICE);
	connect_once();
}

CASE(removed_under_live_ids_and_added_again)
{
	repeat_without_leaks(remove_and_add, 1);
}

static void check_only_the_spare_fails(int error)
{
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);

	CHECK_EQ(count_devices(), 1);
	connect_once();
	CHECK_ERRNO(rdma_bind_addr(id, address_of(SPARE_SERVER_ADDR, 0)), error);
	id = cm_new_id("id", RDMA_PS_TCP);
	CHECK_EQ(rdma_resolve_addr(id, NULL, address_of(SPARE_SERVER_ADDR, 1), CM_TIMEOUT_MS), 0);
	CHECK_EQ(cm_expect(id, RDMA_CM_EVENT_ADDR_ERROR), -error);
}

CASE(one_of_two_is_inaccessible)
{
	machine_add_spare_link();
	machine_add_spare_device();
	container_enter();

	const char *node = container_node_of(SPARE_DEVICE);

	CHECK_EQ(rename(node, "/dev/infiniband/hidden"), 0);
	check_only_the_spare_fails(ENODEV);
	CHECK_EQ(rename("/dev/infiniband/hidden", node), 0);
	CHECK_EQ(chmod(node, 0), 0);
	check_only_the_spare_fails(EACCES);
	CHECK_EQ(chmod(node, 0600), 0);
	cm_create_qp(cm_bound_id("id", RDMA_PS_TCP, address_of(SPARE_SERVER_ADDR, 0)));
	CHECK_EQ(count_devices(), 2);
}

CASE(the_connection_managers_node_is_missing_or_unreadable)
{
	container_enter();
	CHECK_EQ(rename(CM_NODE, CM_NODE ".hidden"), 0);
	CHECK_ERRNO(open_channel(), ENOENT);
	CHECK_EQ(rename(CM_NODE ".hidden", CM_NODE), 0);
	CHECK_EQ(chmod(CM_NODE, 0), 0);
	CHECK_ERRNO(open_channel(), EACCES);
	CHECK_EQ(chmod(CM_NODE, 0600), 0);
	connect_once();
}
