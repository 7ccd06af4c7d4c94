/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sockets over RDMA. Each call stands for the system call of its name without the "r", and
 * takes the descriptors that rsocket and raccept return.
 */
#ifndef RSOCKET_H
#define RSOCKET_H

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/socket.h>

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Connections ---- */

int rsocket(int domain, int type, int protocol);
int rbind(int fd, const struct sockaddr *address, socklen_t length);
int rconnect(int fd, const struct sockaddr *address, socklen_t length);
int rlisten(int fd, int backlog);
int raccept(int fd, struct sockaddr *address, socklen_t *length);
int rgetsockname(int fd, struct sockaddr *address, socklen_t *length);
int rgetpeername(int fd, struct sockaddr *address, socklen_t *length);
int rshutdown(int fd, int how);
int rclose(int fd);

/* ---- Data ---- */

ssize_t rread(int fd, void *buffer, size_t size);
ssize_t rreadv(int fd, const struct iovec *buffers, int count);
ssize_t rrecv(int fd, void *buffer, size_t size, int flags);
ssize_t rrecvfrom(int fd, void *buffer, size_t size, int flags, struct sockaddr *from,
		  socklen_t *length);
ssize_t rrecvmsg(int fd, struct msghdr *message, int flags);

ssize_t rwrite(int fd, const void *buffer, size_t size);
ssize_t rwritev(int fd, const struct iovec *buffers, int count);
ssize_t rsend(int fd, const void *buffer, size_t size, int flags);
ssize_t rsendto(int fd, const void *buffer, size_t size, int flags, const struct sockaddr *to,
		socklen_t length);
ssize_t rsendmsg(int fd, const struct msghdr *message, int flags);

/* ---- Readiness; ordinary descriptors may be mixed in ---- */

int rpoll(struct pollfd *fds, nfds_t count, int timeout_ms);
int rselect(int count, fd_set *readable, fd_set *writable, fd_set *exceptional,
	    struct timeval *timeout);

int repoll_create(int flags);
int repoll_ctl(int epfd, int operation, int fd, struct epoll_event *event);
int repoll_wait(int epfd, struct epoll_event *events, int capacity, int timeout_ms);

/* ---- Options ---- */

#define SOL_RDMA 0x10000

/* Options of SOL_RDMA, to be set before the socket connects. */
enum {
	RDMA_SQSIZE = 0,    /* int: entries in the send queue */
	RDMA_RQSIZE = 1,    /* int: entries in the receive queue */
	RDMA_INLINE = 2,    /* int: the most bytes that are sent inline */
	RDMA_IOMAPSIZE = 3, /* int: how many mappings the peer may offer */
	RDMA_ROUTE = 4      /* struct ibv_path_data: the route to use */
};

int rsetsockopt(int fd, int level, int name, const void *value, socklen_t length);
int rgetsockopt(int fd, int level, int name, void *value, socklen_t *length);
int rfcntl(int fd, int command, ...);

/* ---- Writing straight into the peer's memory ---- */

/*
 * Registers a buffer. With PROT_WRITE the peer may write to it at the offset that is returned,
 * which the library chooses if offset is -1. Returns -1 on failure.
 */
off_t riomap(int fd, void *buffer, size_t size, int prot, int flags, off_t offset);
int riounmap(int fd, void *buffer, size_t size);
/* Writes at an offset that the peer mapped. Returns the bytes written, or (size_t)-1. */
size_t riowrite(int fd, const void *buffer, size_t size, off_t offset, int flags);

#ifdef __cplusplus
}
#endif

#endif
