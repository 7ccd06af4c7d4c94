#include "sockets.h"

/* A program that uses only the kernel's sockets need not be linked to librdmacm. */
#define WEAK(name) extern __typeof__(r##name) r##name __attribute__((weak));
SOCKET_CALLS(WEAK) WEAK(epoll_create)

struct socket_calls net;
bool on_rdma;

#define KERNEL_CALL(name) .name = name,
#define RDMA_CALL(name) .name = r##name,

void await_eager_move(int fd)
{
	if (getenv("COMPAT_AWAIT_MOVES")) {
		/* Any data call waits for the move. */
		CHECK(recv(fd, &(char){ 0 }, 1, MSG_PEEK | MSG_DONTWAIT) >= 0 || errno == EAGAIN);
		puts("a move was awaited");
	}
}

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
