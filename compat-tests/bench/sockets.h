/* Stream sockets: rsockets, or the kernel's if $TCP is set. A call that fails ends the run. */
#ifndef BENCH_SOCKETS_H
#define BENCH_SOCKETS_H

#include <rdma/rsocket.h>

#define SOCKET_CALLS(X)                                                                 \
	X(socket) X(bind) X(listen) X(accept) X(connect) X(close) X(send) X(recv) X(poll) \
	X(setsockopt) X(epoll_create) X(epoll_ctl) X(epoll_wait)

/* Found by name, so that the program also loads on a library that has no repoll. */
extern struct socket_calls {
#define MEMBER(name) __typeof__(r##name) *name;
	SOCKET_CALLS(MEMBER)
#undef MEMBER
} calls;

/* Fills in `calls`. */
void choose_sockets(void);

/* Small sockets have short queues and buffers, so that a thousand open quickly. */
enum buffers { DEFAULT_BUFFERS, SMALL_BUFFERS };

int listen_on(int port_offset, enum buffers buffers);
int connect_to(int port_offset, enum buffers buffers);
int accept_from(int listener);

/* What the kernel's own TCP socket has received, whatever a preload makes of the descriptor. */
uint64_t bytes_over_tcp(int fd);

void send_all(int fd, const char *bytes, size_t size);
void receive_all(int fd, char *bytes, size_t size);

#endif
