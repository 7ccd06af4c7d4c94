/* What the log says where rdma-core says "Cannot allocate memory". */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "child.h"
#include "container.h"
#include "machine.h"
#include "said.h"

static int open_channel(void)
{
	return rdma_create_event_channel() ? 0 : -1;
}

static void miss_the_module(void)
{
	said_start("warn");
	CHECK_ERRNO(open_channel(), ENOENT);
	SAID("rdma_ucm is not loaded", "modprobe rdma_ucm");
}

/* The library asks the kernel to load it, so that must be kept from working. */
CASE(the_module_is_not_loaded)
{
	machine_run("cat /proc/sys/kernel/modprobe >loader && echo >/proc/sys/kernel/modprobe && "
		    "rmmod rdma_ucm");

	bool explained = child_succeeds(miss_the_module);

	machine_run("cat loader >/proc/sys/kernel/modprobe && modprobe rdma_ucm");
	CHECK(explained);
}

CASE(a_node_is_missing_or_unreadable)
{
	const char *device = case_setting("COMPAT_DEVICE"), *node = container_node_of(device);

	said_start("warn");
	container_enter();
	CHECK_EQ(rename(node, "/dev/infiniband/hidden"), 0);
	CHECK_ERRNO(open_channel(), ENODEV);
	SAID("the kernel has an RDMA device, but its node is missing", "pass /dev/infiniband");
	CHECK_EQ(rename("/dev/infiniband/hidden", node), 0);

	CHECK_EQ(rename(CM_NODE, "/dev/infiniband/hidden"), 0);
	CHECK_ERRNO(open_channel(), ENOENT);
	SAID(CM_NODE, "the device node is missing", "pass /dev/infiniband");
	CHECK_EQ(rename("/dev/infiniband/hidden", CM_NODE), 0);

	CHECK_EQ(chmod(CM_NODE, 0), 0);
	CHECK_ERRNO(open_channel(), EACCES);
	SAID(CM_NODE, "unreadable: give this user read and write permission");
	CHECK_EQ(chmod(CM_NODE, 0600), 0);

	struct rdma_cm_id *id = cm_new_sync_id("id", RDMA_PS_TCP);

	CHECK_EQ(chmod(node, 0), 0);
	CHECK_ERRNO(rdma_resolve_addr(id, NULL, address_of_server(AF_INET), CM_TIMEOUT_MS), EACCES);
	SAID(device, node, "unreadable: give this user read and write permission");

	CHECK_ERRNO(rdma_bind_addr(cm_new_id("id", RDMA_PS_TCP), address_of("0.0.0.0", 80)), EACCES);
	SAID("a port below 1024 needs CAP_NET_BIND_SERVICE");
}

CASE(out_of_descriptors)
{
	struct ibv_qp_init_attr attributes = cm_qp_attributes(IBV_QPT_RC);

	/* The first line opens the file, which then stays open. */
	said_start("info");

	struct rdma_cm_id *id = cm_bound_id("id", RDMA_PS_TCP, address_of_client(AF_INET));

	SAID("opened");
	CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, 0 }), 0);
	CHECK_ERRNO(open_channel(), EMFILE);
	SAID("Too many open files", "ulimit -n");
	CHECK_ERRNO(rdma_create_qp(id, NULL, &attributes), EMFILE);
	SAID("Too many open files", "ulimit -n");
}

static struct ibv_pd *pinning_domain;

/* Unlike Soft-RoCE, an adapter pins its queues. This does so, and the kernel's refusal is real. */
struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cookie,
			     struct ibv_comp_channel *channel, int vector)
{
	static char queue[1 << 20];

	(void)context, (void)cookie, (void)channel, (void)vector;
	CHECK(pinning_domain && !ibv_reg_mr(pinning_domain, queue, entries * 64, 0));
	return NULL;
}

CASE(out_of_locked_memory)
{
	struct ibv_qp_init_attr attributes = cm_qp_attributes(IBV_QPT_RC);
	struct rlimit limit = { 65536, 65536 };

	said_start("warn");
	CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
	container_enter();

	struct rdma_cm_id *id = cm_bound_id("id", RDMA_PS_TCP, address_of_client(AF_INET));

	pinning_domain = id->pd;
	attributes.cap.max_recv_wr = 4096;
	CHECK_ERRNO(rdma_create_qp(id, NULL, &attributes), ENOMEM);
	SAID("262144 more bytes of locked memory, and the limit is 65536", "ulimit -l");
}
