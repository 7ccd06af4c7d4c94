/* Kernels that are too old for the library: a clear errno, and nothing else breaks. */
#include "preload/double.h"

CASE(without_the_commands_of_linux_3_11)
{
	struct sockaddr *address = address_of(LOCAL_IP, 7471);

	script.last_command = UCMA_CMD_MIGRATE_ID;

	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);

	CHECK_ERRNO(rdma_bind_addr(id, address), ENOSYS);
	CHECK_ERRNO(rdma_resolve_addr(id, NULL, address, 1), ENOSYS);
	CHECK_EQ(rdma_destroy_id(id), 0);
}

CASE(without_service_records)
{
	struct rdma_addrinfo sa = { .ai_flags = RAI_SA }, *found;

	script.last_command = UCMA_CMD_JOIN_MCAST;

	struct rdma_cm_id *id =
		cm_bound_id("id", RDMA_PS_IB, address_as_ib(address_of(LOCAL_GID, 0)));

	CHECK_ERRNO(rdma_getaddrinfo(NULL, "storage", &sa, &found), ENOSYS);
	CHECK_ERRNO(rdma_resolve_addrinfo(id, NULL, "storage", &sa), ENOSYS);
	cm_resolve_addr(id, NULL, address_as_ib(address_of(PEER_GID, 7471)));
}

CASE(with_another_abi)
{
	struct rdma_cm_id *id;

	for (script.abi_version = 3; script.abi_version <= 5; script.abi_version += 2)
		CHECK_ERRNO(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP), EPROTONOSUPPORT);
	script.abi_version = 4;
	CHECK_EQ(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP), 0);
}
