/* Prints what each call that the preload exports does to descriptors that are not its business. */
#ifndef COMPAT_TRANSCRIPT_H
#define COMPAT_TRANSCRIPT_H

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>

/* Every call on every kind of descriptor. It allocates nothing and takes no lock. */
void transcribe_calls(void);

/* What _FORTIFY_SOURCE turns calls into. */
ssize_t __read_chk(int fd, void *data, size_t size, size_t room);
ssize_t __recv_chk(int fd, void *data, size_t size, size_t room, int flags);
ssize_t __recvfrom_chk(int fd, void *data, size_t size, size_t room, int flags,
		       struct sockaddr *name, socklen_t *name_size);
int __poll_chk(struct pollfd *entries, nfds_t count, int timeout, size_t room);
int __ppoll_chk(struct pollfd *entries, nfds_t count, const struct timespec *timeout,
		const sigset_t *mask, size_t room);

#endif
