#include <stdatomic.h>

#include "sockets.h"

/* A program that uses only the kernel's sockets need not be linked to librdmacm. */
#define WEAK(name) extern __typeof__(r##name) r##name __attribute__((weak));
SOCKET_CALLS(WEAK) WEAK(epoll_create)

struct socket_calls net;
bool on_rdma;

#define KERNEL_CALL(name) .name = name,
#define RDMA_CALL(name) .name = r##name,

/* Tells the harness that this case gave a preload something to carry. */
static ssize_t send_and_report(int fd, const void *data, size_t length, int flags)
{
	static atomic_flag is_reported;
	ssize_t sent = send(fd, data, length, flags);

	if (sent > 0 && !atomic_flag_test_and_set(&is_reported))
		puts("data was sent");
	return sent;
}

static void __attribute__((constructor)) choose_calls(void)
{
	const char *choice = getenv("COMPAT_SOCKETS");

	if (choice && !strcmp(choice, "kernel")) {
		net = (struct socket_calls){ SOCKET_CALLS(KERNEL_CALL).epoll_create1 = epoll_create1 };
		on_rdma = getenv("COMPAT_OVER_RDMA");
		if (getenv("COMPAT_REPORT_DATA"))
			net.send = send_and_report;
	} else {
		CHECK(!choice || !strcmp(choice, "rsocket"));
		net = (struct socket_calls){ SOCKET_CALLS(RDMA_CALL).epoll_create1 = repoll_create };
		on_rdma = true;
	}
}
