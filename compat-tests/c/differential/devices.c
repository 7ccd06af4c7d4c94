/* Finding devices, and devices that appear and vanish. */
#include <linux/netlink.h>
#include <pthread.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "machine.h"
#include "trace.h"

static bool netlink_unavailable;
static int netlink_refusals;

int socket(int domain, int type, int protocol)
{
	if (netlink_unavailable && domain == AF_NETLINK && protocol == NETLINK_RDMA) {
		netlink_refusals++;
		errno = EPROTONOSUPPORT;
		return -1;
	}
	return (int)syscall(SYS_socket, domain, type, protocol);
}

/* Prints the devices, and gives the context of the one with this name. */
static struct ibv_context *list_devices(const char *name)
{
	int count = -1;
	struct ibv_context *wanted = NULL, **devices = rdma_get_devices(&count);

	CHECK(devices && !devices[count]);
	printf("devices:");
	for (int i = 0; i < count; i++) {
		printf(" %s", devices[i]->device->name);
		if (!strcmp(devices[i]->device->name, name))
			wanted = devices[i];
	}
	putchar('\n');
	rdma_free_devices(devices);
	return wanted;
}

CASE(one_context_for_each_device)
{
	struct ibv_context *context = list_devices(case_setting("COMPAT_DEVICE"));
	struct rdma_cm_id *id = cm_bound_id("id", RDMA_PS_TCP, address_of_client(AF_INET));

	TRACE_TRUE(context && id->verbs == context);
	cm_free_id(id);
	rdma_free_devices(rdma_get_devices(NULL));
	TRACE_TRUE(list_devices(case_setting("COMPAT_DEVICE")) == context);
	TRACE(ibv_dealloc_pd(ibv_alloc_pd(context)));
}

CASE(without_netlink)
{
	netlink_unavailable = true;
	TRACE_TRUE(list_devices(case_setting("COMPAT_DEVICE")));
	trace_events();

	struct cm_pair pair = cm_open(AF_INET);

	cm_close(&pair);
	TRACE_TRUE(netlink_refusals > 0);
}

CASE(without_descriptors)
{
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP), *sync;
	struct rlimit none = { 0, 0 };

	CHECK_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
	TRACE(rdma_create_event_channel() ? 0 : -1);
	TRACE(rdma_create_id(NULL, &sync, NULL, RDMA_PS_TCP));
	TRACE(rdma_migrate_id(id, NULL));
	TRACE(rdma_destroy_id(id));
}

CASE(channel_inherited_by_a_child)
{
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);
	struct sockaddr *address = address_of_client(AF_INET);
	int status = -1;

	if (!fork()) {
		TRACE(rdma_bind_addr(id, address));
		TRACE(rdma_destroy_id(id));
		_exit(0);
	}
	CHECK(wait(&status) > 0 && status == 0);
	TRACE(rdma_bind_addr(id, address));
}

static void *remove_spare_device(void *unused)
{
	machine_run("rdma link delete " SPARE_DEVICE);
	return unused;
}

CASE(appear_and_vanish)
{
	struct sockaddr *address = address_of(SPARE_SERVER_ADDR, address_port());
	pthread_t remover;

	TRACE_TRUE(!list_devices(SPARE_DEVICE));
	machine_add_spare_link();
	machine_add_spare_device();

	/* The kernel names the new device before the library has listed it. */
	struct cm_pair pair = { .listener = cm_listen(RDMA_PS_TCP, address) };

	TRACE_TRUE(list_devices(SPARE_DEVICE) == pair.listener->verbs);
	trace_events();
	pair.client = cm_client(RDMA_PS_TCP, address_of(SPARE_CLIENT_ADDR, 0), address);
	CHECK_EQ(pthread_create(&remover, NULL, remove_spare_device, NULL), 0);
	cm_expect(pair.client, RDMA_CM_EVENT_DEVICE_REMOVAL);
	cm_expect(pair.listener, RDMA_CM_EVENT_DEVICE_REMOVAL);
	TRACE_TRUE(!list_devices(SPARE_DEVICE));
	TRACE(rdma_destroy_id(pair.client));
	TRACE(rdma_destroy_id(pair.listener));
	/* Soft-RoCE's removal ends only when the library has closed the device, which a list does.
	 */
	TRACE_TRUE(!list_devices(SPARE_DEVICE));
	pthread_join(remover, NULL);

	machine_add_spare_device();
	pair.client = cm_bound_id("again", RDMA_PS_TCP, address_of(SPARE_CLIENT_ADDR, 0));
	cm_create_qp(pair.client);
	trace_id(pair.client);
}
