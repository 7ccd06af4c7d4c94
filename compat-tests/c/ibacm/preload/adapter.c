/*
 * Lets the real ibacm start on Soft-RoCE, by telling it that the ports are InfiniBand's and down.
 * It then refuses every question. Other programs are left alone.
 */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "adapter.h"

static int (*real_query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *, size_t);

static bool is_daemon(void)
{
	return !strcmp(program_invocation_short_name, "ibacm");
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attributes,
		      size_t size)
{
	int result = real_query_port(context, port, attributes, size);

	attributes->link_layer = IBV_LINK_LAYER_INFINIBAND;
	attributes->state = IBV_PORT_DOWN;
	return result;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	__typeof__(ibv_open_device) *real = dlvsym(RTLD_NEXT, "ibv_open_device", "IBVERBS_1.1");
	struct ibv_context *context = real(device);

	if (context && is_daemon()) {
		real_query_port = verbs_get_ctx(context)->query_port;
		verbs_get_ctx(context)->query_port = query_port;
	}
	return context;
}

ssize_t send(int fd, const void *buf, size_t n, int flags)
{
	if (is_daemon() && !unlink(STOP_BEFORE_ANSWER))
		raise(SIGSTOP);
	return sendto(fd, buf, n, flags, NULL, 0);
}
