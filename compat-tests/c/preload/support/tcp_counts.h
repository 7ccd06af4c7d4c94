/* What the kernel has counted on a TCP socket. No preload takes part in the answer. */
#ifndef COMPAT_TCP_COUNTS_H
#define COMPAT_TCP_COUNTS_H

#include <stddef.h>

/* The bytes that the socket has taken for sending, and those that have arrived at it. */
size_t tcp_bytes_written(int fd);
size_t tcp_bytes_arrived(int fd);

#endif
