/*
 * Sockets for the cases, through a table that COMPAT_SOCKETS chooses: "rsocket" (the default) or
 * "kernel". A helper that gives no verdict fails the case when a step goes wrong.
 */
#ifndef COMPAT_SOCKETS_H
#define COMPAT_SOCKETS_H

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <rdma/rsocket.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "case.h"

#define SOCKET_CALLS(X)                                                                            \
	X(socket) X(bind) X(listen) X(accept) X(connect) X(shutdown) X(close) X(recv) X(recvfrom)  \
	X(recvmsg) X(send) X(sendto) X(sendmsg) X(read) X(readv) X(write) X(writev) X(poll)        \
	X(select) X(getpeername) X(getsockname) X(setsockopt) X(getsockopt) X(fcntl) X(epoll_ctl)  \
	X(epoll_wait)

#define SOCKET_CALL_MEMBER(name) __typeof__(r##name) *name;
extern struct socket_calls {
	SOCKET_CALLS(SOCKET_CALL_MEMBER)
	int (*epoll_create1)(int flags);
} net;

/* The sockets are rsockets, or COMPAT_OVER_RDMA says that a preload can move them to RDMA. */
extern bool on_rdma;

/* How long anything may take, and how long to watch for what must not happen. */
enum { PATIENCE_MS = 20000, QUIET_MS = 60 };

#define OK(call) CHECK_EQ(call, 0)
#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

#define WAIT_UNTIL(condition)                                                        \
	for (long give_up = now_ms() + PATIENCE_MS; !(condition); usleep(1000))      \
	(now_ms() < give_up ? (void)0 : FAIL("waited in vain for %s", #condition))

/* The statement takes at least `ms`, less one tick of the kernel's coarsest clock. */
#define CHECK_LASTS(ms, statement)                          \
	do {                                                \
		long began = now_ms();                      \
		statement;                                  \
		CHECK(now_ms() - began >= (ms) - 10);       \
	} while (0)

long now_ms(void);

/* Addresses */

union address {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

/* The interface's two addresses and the wildcard, all with port 0. */
union address server_address(int family);
union address client_address(int family);
union address wildcard_address(int family);
/* `host` with the port that `fd` is bound to. */
union address at_port_of(union address host, int fd);
/* The IPv4-mapped IPv6 form. */
union address mapped(union address ipv4);
union address local_name(int fd);
union address peer_name(int fd);
socklen_t size_of(union address address);
bool same_address(union address a, union address b);

/* Making sockets */

struct pair {
	int listener, client, server;
};

int new_socket(int family, int type);
int tcp_socket(void);
int bound_socket(union address address, int type);
/* These two return what the call does. */
int bind_to(int fd, union address address);
int connect_to(int fd, union address address);

/* Binds `fd` to the server's IPv4 address and listens. */
int listening(int fd);
int open_listener(void);
/* A socket that is connected, or a non-blocking one that has begun to connect. */
int dial(union address address);
int start_dialling(union address address);
/* Waits for a connection and accepts it. */
int take(int listener);
/* With COMPAT_AWAIT_MOVES, lets a preload move a new connection before the case goes on. */
void await_eager_move(int fd);
struct pair pair_of(int listener, int client);
struct pair open_pair(void);
/* An address that is held, and on which nobody listens. */
union address deaf_address(void);
/* Closes with a zero linger time, which resets the connection. */
void abort_connection(int fd);

/* Options */

int get_option(int fd, int level, int name);
int set_option(int fd, int level, int name, int value);
void set_timeout(int fd, int name, int ms);
void set_nonblocking(int fd);
void keep_alive_each_second(int fd);
int pending_error(int fd);

/* Readiness */

enum { POLL_ALL = POLLIN | POLLPRI | POLLOUT | POLLRDHUP };

/* The revents of one poll. */
int poll_one(int fd, short events, int ms);
/* Waits until all of `events` are reported at once. */
bool becomes(int fd, short events);
bool stays_unreadable(int fd);

/* Data */

enum { PATTERN_SPAN = 1 << 20 };

/* PATTERN_SPAN bytes of an endless test stream, from `position` on. */
const char *pattern(size_t position);
void send_pattern(int fd, size_t length);
bool receives_pattern(int fd, size_t length);
/* Sends the pattern until the connection takes no more, and returns how much it took. */
size_t fill(int fd);

void send_text(int fd, const char *text);
/* Sends, and waits until all of it can be read at `to`. */
void deliver(int from, int to, const char *text);
bool receives(int fd, const char *text);
bool talks(int a, int b);
/* Waits for input, then returns what a receive of one byte does. */
long next_receive(int fd);
/* The next thing to read is the end of the stream or a reset. */
bool is_cut_off(int fd);

/* Datagrams, between two bound sockets */

long send_datagram(int from, int to, const void *data, size_t length);
/* One datagram of `length` bytes, which must arrive whole and name its sender. */
void pass_datagram(int from, int to, size_t length);
/* Exchanges datagrams until they travel the way that they will from then on. */
void acquaint(int a, int b);

/* Soft-RoCE's count of packets; -1 on a device that has none. */
long rdma_packets(void);

#endif
