/* Life without privileges. A case that uses this needs `private_mounts` in its row. */
#ifndef COMPAT_CONTAINER_H
#define COMPAT_CONTAINER_H

#define CM_NODE "/dev/infiniband/rdma_cm"

/* Becomes "nobody", with a copy of /dev/infiniband that it owns and may therefore spoil. */
void container_enter(void);

/* The node through which libibverbs opens this device. */
const char *container_node_of(const char *device);

#endif
