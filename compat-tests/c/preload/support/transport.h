/*
 * Which way a connection's bytes go, found without the preload's help: they are on RDMA if they
 * arrive while the kernel's TCP socket counts none. Where COMPAT_OVER_RDMA is not set, nothing is
 * expected to move, and the same cases run on TCP.
 */
#ifndef COMPAT_TRANSPORT_H
#define COMPAT_TRANSPORT_H

#include "endpoint.h"

/* Each makes a few round trips, and says whether TCP carried none of their bytes, or all. */
bool is_on_rdma(struct connection connection);
bool is_on_tcp(struct connection connection);

/* Keeps the connection busy until it is on RDMA, and returns it. */
struct connection moved(struct connection connection);
/* The same for two descriptors of this process, and for one whose peer echoes. */
void move_pair(int a, int b);
void move_echoed(int fd);
struct pair open_moved_pair(void);

/* Time for a busy connection to move, and to move again after a return. */
enum { MOVE_MS = 800, MOVE_AGAIN_MS = 3000 };

/* Keeps it busy for that long. TCP must carry every byte. */
void check_stays_on_tcp(struct connection connection, int ms);

/* A step that sends until so many bytes in a row have gone by RDMA. */
step put_until_moved;

/* A number from /proc/PID/status, such as "VmPin" or "Threads". */
long status_of(pid_t pid, const char *name);
/* The process's QPs. It runs a command, which would inherit this process's connections. */
int queue_pairs_of(pid_t pid);

#endif
