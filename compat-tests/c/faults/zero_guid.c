/* A virtual function may have a zero GUID. Soft-RoCE cannot, so it is blanked on the way. */
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <rdma/rdma_cma_abi.h>

#include "cm.h"
#include "machine.h"
#include "support/usage.h"

static int guids_blanked;

__be64 ibv_get_device_guid(struct ibv_device *device)
{
	(void)device;
	return 0;
}

static void blank_guid(const void *command, size_t length)
{
	const struct ucma_abi_query *query = command;

	if (length == sizeof(*query) && query->cmd == UCMA_CMD_QUERY &&
	    query->option != UCMA_QUERY_PATH) {
		((struct ucma_abi_query_addr_resp *)(uintptr_t)query->response)->node_guid = 0;
		guids_blanked++;
	}
}

ssize_t write(int fd, const void *bytes, size_t length)
{
	ssize_t result = syscall(SYS_write, fd, bytes, length);

	blank_guid(bytes, length);
	return result;
}

ssize_t writev(int fd, const struct iovec *commands, int count)
{
	ssize_t result = syscall(SYS_writev, fd, commands, count);

	for (int i = 0; i < count; i++)
		blank_guid(commands[i].iov_base, commands[i].iov_len);
	return result;
}

CASE(on_two_devices)
{
	machine_add_spare_link();
	machine_add_spare_device();

	struct rdma_cm_id *id = cm_bound_id("id", RDMA_PS_TCP, address_of(SPARE_SERVER_ADDR, 0));

	CHECK(!strcmp(id->verbs->device->name, SPARE_DEVICE));
	connect_once();
	CHECK(guids_blanked > 0);
}
