#include "sockets.h"

#include <dlfcn.h>
#include <errno.h>
#include <linux/tcp.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "address.h"
#include "case.h"

enum { BACKLOG = 1024, SMALL_BUFFER = 4096, SMALL_QUEUE = 16 };

struct socket_calls calls;
static int on_tcp;

void choose_sockets(void)
{
	on_tcp = getenv("TCP") != NULL;
#define FIND(name) calls.name = dlsym(RTLD_DEFAULT, on_tcp ? #name : "r" #name);
	SOCKET_CALLS(FIND)
	/* repoll_create takes flags, not a size. */
	if (on_tcp)
		calls.epoll_create = epoll_create1;
	if (!calls.socket)
		case_skip("the library has no rsockets");
}

static void set_option(int fd, int level, int name, int value)
{
	CHECK_EQ(calls.setsockopt(fd, level, name, &value, sizeof(value)), 0);
}

static int new_socket(enum buffers buffers)
{
	int fd = calls.socket(AF_INET, SOCK_STREAM, 0);

	CHECK(fd >= 0);
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	if (buffers == SMALL_BUFFERS && !on_tcp) {
		set_option(fd, SOL_SOCKET, SO_SNDBUF, SMALL_BUFFER);
		set_option(fd, SOL_SOCKET, SO_RCVBUF, SMALL_BUFFER);
		set_option(fd, SOL_RDMA, RDMA_SQSIZE, SMALL_QUEUE);
		set_option(fd, SOL_RDMA, RDMA_RQSIZE, SMALL_QUEUE);
	}
	return fd;
}

static struct sockaddr *server_at(int port_offset)
{
	return address_of(case_setting("COMPAT_SERVER_ADDR"), address_port() + port_offset);
}

int listen_on(int port_offset, enum buffers buffers)
{
	int fd = new_socket(buffers);

	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	CHECK_EQ(calls.bind(fd, server_at(port_offset), sizeof(struct sockaddr_in)), 0);
	CHECK_EQ(calls.listen(fd, BACKLOG), 0);
	return fd;
}

int connect_to(int port_offset, enum buffers buffers)
{
	int fd = new_socket(buffers);

	CHECK_EQ(calls.connect(fd, server_at(port_offset), sizeof(struct sockaddr_in)), 0);
	return fd;
}

int accept_from(int listener)
{
	int fd = calls.accept(listener, NULL, NULL);

	CHECK(fd >= 0);
	return fd;
}

uint64_t bytes_over_tcp(int fd)
{
	struct tcp_info info = { 0 };
	socklen_t size = sizeof(info);

	/* Under rdma-core's preload the descriptor is no socket. */
	CHECK(!syscall(SYS_getsockopt, fd, IPPROTO_TCP, TCP_INFO, &info, &size) || errno == ENOTSOCK);
	return info.tcpi_bytes_received;
}

void send_all(int fd, const char *bytes, size_t size)
{
	for (ssize_t sent = 0; size; bytes += sent, size -= sent)
		CHECK((sent = calls.send(fd, bytes, size, 0)) > 0);
}

void receive_all(int fd, char *bytes, size_t size)
{
	for (ssize_t received = 0; size; bytes += received, size -= received)
		CHECK((received = calls.recv(fd, bytes, size, 0)) > 0);
}
