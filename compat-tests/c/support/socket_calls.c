#include "sockets.h"

struct socket_calls net;
bool on_rdma;

#define KERNEL_CALL(name) .name = name,
#define RDMA_CALL(name) .name = r##name,

static void __attribute__((constructor)) choose_calls(void)
{
	const char *choice = getenv("COMPAT_SOCKETS");

	if (choice && !strcmp(choice, "kernel")) {
		net = (struct socket_calls){ SOCKET_CALLS(KERNEL_CALL).epoll_create1 = epoll_create1 };
		on_rdma = getenv("COMPAT_OVER_RDMA");
	} else {
		CHECK(!choice || !strcmp(choice, "rsocket"));
		net = (struct socket_calls){ SOCKET_CALLS(RDMA_CALL).epoll_create1 = repoll_create };
		on_rdma = true;
	}
}
