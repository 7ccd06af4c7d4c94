/*
 * Counts what a connection costs, by standing between the library and libc and libibverbs.
 * This defines their functions, so a program includes it once and other programs are unaffected.
 */
#ifndef COMPAT_CONNECTION_COST_H
#define COMPAT_CONNECTION_COST_H

#include <dlfcn.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "cm.h"

struct connection_cost {
	/* System calls on the CM device from the first to the last, and modifies during set-up. */
	int client_calls, server_calls, client_modifies, server_modifies;
};

enum { COUNTED_DESCRIPTORS = 256 };
static int calls_on[COUNTED_DESCRIPTORS], modifies_on[COUNTED_DESCRIPTORS], pds_allocated;

static void count_call(int fd)
{
	if (fd >= 0 && fd < COUNTED_DESCRIPTORS)
		calls_on[fd]++;
}

ssize_t write(int fd, const void *buf, size_t n)
{
	count_call(fd);
	return syscall(SYS_write, fd, buf, n);
}

ssize_t writev(int fd, const struct iovec *iovec, int count)
{
	count_call(fd);
	return syscall(SYS_writev, fd, iovec, count);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	__typeof__(ibv_modify_qp) *real = dlvsym(RTLD_NEXT, "ibv_modify_qp", "IBVERBS_1.1");
	const struct rdma_cm_id *id = qp->send_cq->cq_context;

	modifies_on[id->channel->fd]++;
	return real(qp, attr, attr_mask);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	__typeof__(ibv_alloc_pd) *real = dlvsym(RTLD_NEXT, "ibv_alloc_pd", "IBVERBS_1.1");

	pds_allocated++;
	return real(context);
}

/* Opens and closes one asynchronous RC connection, and leaves no id behind. */
static struct connection_cost measure_connection(void)
{
	struct cm_pair pair = { .listener = cm_listen(RDMA_PS_TCP, address_of_server(AF_INET)) };
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct connection_cost cost;

	CHECK(channel && channel->fd < COUNTED_DESCRIPTORS);

	int client = channel->fd, server = pair.listener->channel->fd;

	calls_on[client] = calls_on[server] = modifies_on[client] = modifies_on[server] = 0;
	CHECK_EQ(rdma_create_id(channel, &pair.client, (void *)"client", RDMA_PS_TCP), 0);
	cm_resolve_addr(pair.client, address_of_client(AF_INET), address_of_server(AF_INET));
	cm_resolve_route(pair.client);
	cm_connect(&pair);
	cost.client_modifies = modifies_on[client];
	cost.server_modifies = modifies_on[server];
	cm_disconnect(&pair);
	cm_free_ends(&pair);
	cost.client_calls = calls_on[client];
	cost.server_calls = calls_on[server];
	cm_free_id(pair.listener);
	return cost;
}

#endif
