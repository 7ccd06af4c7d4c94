#include "transcript.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

/* No call opens a descriptor above SPARE. */
enum { SPARE = 40, UNTOUCHED_ERRNO = 4242 };

#define CALLS(X)                                                                                  \
	X(read(fd, bytes, 2)) X(read(fd, NULL, 0)) X(readv(fd, &part, 1))                         \
	X(recv(fd, bytes, 2, 0)) X(recvfrom(fd, bytes, 2, 0, any, &size))                         \
	X(recvmsg(fd, &message.msg_hdr, 0)) X(recvmmsg(fd, &message, 1, 0, NULL))                 \
	X(__read_chk(fd, bytes, 2, 8)) X(__recv_chk(fd, bytes, 2, 8, 0))                          \
	X(__recvfrom_chk(fd, bytes, 2, 8, 0, any, &size))                                         \
	X(write(fd, bytes, 8)) X(writev(fd, &part, 1)) X(send(fd, bytes, 2, 0))                   \
	X(sendto(fd, bytes, 2, 0, NULL, 0)) X(sendmsg(fd, &message.msg_hdr, 0))                   \
	X(sendmsg(fd, NULL, 0)) X(sendmmsg(fd, &message, 1, 0)) X(sendmmsg(fd, NULL, 1, 0))       \
	X(sendfile(fd, file(), NULL, 2)) X(splice(full_pipe(), NULL, fd, NULL, 2, 0))             \
	X(dprintf(fd, "%d %.1f %s", 1, 2.5, "three"))                                             \
	X(bind(fd, any, size)) X(listen(fd, 1)) X(accept(fd, NULL, NULL))                         \
	X(accept4(fd, any, &size, -1)) X(connect(fd, any, 1)) X(connect(fd, NULL, size))          \
	X(shutdown(fd, SHUT_WR)) X(shutdown(fd, 9)) X(getsockname(fd, any, &size))                \
	X(getpeername(fd, any, &size)) X(getpeername(fd, NULL, NULL))                             \
	X(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &number, 4))                                   \
	X(getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &number, &size))                                  \
	X(getsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &number, &size))                               \
	X(close(fd)) X(close_range(fd, fd, 0)) X(close_range(fd, fd, 64)) X(dup(fd))              \
	X(dup2(fd, fd)) X(dup2(fd, SPARE)) X(dup3(fd, fd, 0)) X(dup3(fd, SPARE, O_CLOEXEC))       \
	X(fcntl(fd, F_GETFL)) X(fcntl(fd, F_SETFL, O_APPEND)) X(fcntl64(fd, F_DUPFD, SPARE))      \
	X(fcntl(fd, -1)) X(ioctl(fd, FIONBIO, &number)) X(ioctl(fd, FIONREAD, &number))           \
	X(ioctl(fd, FIONREAD, NULL)) X(syscall(SYS_close, fd)) X(syscall(SYS_write, fd, bytes, 8)) \
	X(poll(&entry, 1, 0)) X(ppoll(&entry, 1, &now, NULL)) X(__poll_chk(&entry, 1, 0, 8))      \
	X(__ppoll_chk(&entry, 1, &now, NULL, 8)) X(select(fd + 1, &set, NULL, NULL, &instant))    \
	X(pselect(fd + 1, NULL, &set, NULL, &now, NULL))                                          \
	X(epoll_ctl(epoll_create(1), EPOLL_CTL_ADD, fd, &event))                                  \
	X(epoll_ctl(epoll_create1(0), EPOLL_CTL_DEL, fd, NULL)) X(epoll_wait(fd, &event, 1, 0))   \
	X(epoll_pwait(fd, &event, 1, 0, NULL)) X(epoll_pwait2(fd, &event, 1, &now, NULL))         \
	X(socket(AF_INET, SOCK_STREAM, 0)) X(socket(-1, 0, 0)) X(eventfd(0, 0))

#define NAME(call) #call,
static const char *const call_names[] = { CALLS(NAME) };
enum { CALL_COUNT = sizeof(call_names) / sizeof(call_names[0]) };

static int nothing(void)
{
	return SPARE - 1;
}

static int file(void)
{
	int fd = memfd_create("file", 0);

	return pwrite(fd, "text", 4, 0) == 4 ? fd : -1;
}

static int full_pipe(void)
{
	int ends[2];
	struct iovec text = { "text", 4 };

	return !pipe2(ends, O_NONBLOCK) && vmsplice(ends[1], &text, 1, 0) == 4 ? ends[0] : -1;
}

static int unix_socket(void)
{
	int ends[2];

	return socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) ? -1 : ends[0];
}

static int epoll_set(void)
{
	int set = epoll_create1(0);
	struct epoll_event event = { EPOLLIN, { .u64 = 7 } };

	return epoll_ctl(set, EPOLL_CTL_ADD, full_pipe(), &event) ? -1 : set;
}

static struct sockaddr_in loopback(void)
{
	return (struct sockaddr_in){ AF_INET, 0, { htonl(INADDR_LOOPBACK) }, { 0 } };
}

/* Binds `fd` to loopback, and returns a new socket that is connected to it. */
static int connected_to(int fd, int type)
{
	struct sockaddr_in name = loopback();
	socklen_t size = sizeof(name);
	int other = socket(AF_INET, type, 0);

	if (bind(fd, &name, size) || getsockname(fd, &name, &size) ||
	    (type == SOCK_STREAM && listen(fd, 1)) || connect(other, &name, size))
		return -1;
	return fcntl(other, F_SETFL, O_NONBLOCK) ? -1 : other;
}

static int udp(void)
{
	return connected_to(socket(AF_INET, SOCK_DGRAM, 0), SOCK_DGRAM);
}

static int bound_tcp(void)
{
	struct sockaddr_in name = loopback();
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);

	return bind(fd, &name, sizeof(name)) ? -1 : fd;
}

static int loopback_tcp(void)
{
	return connected_to(socket(AF_INET, SOCK_STREAM, 0), SOCK_STREAM);
}

#define KIND(open) { #open, open }
static const struct kind {
	const char *name;
	int (*open)(void);
} kinds[] = { KIND(unix_socket), KIND(nothing), KIND(file),	 KIND(full_pipe),
	      KIND(epoll_set),	 KIND(udp),	KIND(bound_tcp), KIND(loopback_tcp) };

static void transcribe(int call, const struct kind *kind)
{
	int fd = kind->open(), number = 1, index = 0;
	char bytes[8] = "initial", line[256];
	struct iovec part = { bytes, sizeof(bytes) };
	struct mmsghdr message = { { .msg_iov = &part, .msg_iovlen = 1 }, 0 };
	struct sockaddr_in name = loopback();
	struct sockaddr *any = (struct sockaddr *)&name;
	socklen_t size = sizeof(name);
	struct pollfd entry = { fd, POLLIN | POLLOUT, 0 };
	struct epoll_event event = { EPOLLIN, { 0 } };
	struct timespec now = { 0 };
	struct timeval instant = { 0 };
	long result = 0;
	fd_set set;

	if (fd < 0)
		_exit(3);
	FD_ZERO(&set);
	FD_SET(fd, &set);
	errno = UNTOUCHED_ERRNO;
#define MAKE(expression) if (index++ == call) result = expression;
	/* cppcheck-suppress[nullPointer,resourceLeak] */
	CALLS(MAKE)

	int length = snprintf(line, sizeof(line), "%s %d: %s = %ld, errno %d; %.7s %d %d %d %x %d %d\n",
			      kind->name, fd, call_names[call], result, errno, bytes, number, (int)size,
			      name.sin_family, entry.revents, FD_ISSET(fd, &set), event.data.fd);

	if (write(STDOUT_FILENO, line, length) != length)
		_exit(3);
	/* cppcheck-suppress resourceLeak ; the caller closes what was opened */
}

void transcribe_calls(void)
{
	int first = dup(STDOUT_FILENO);

	signal(SIGPIPE, SIG_IGN);
	close(first);
	for (size_t kind = 0; kind < sizeof(kinds) / sizeof(kinds[0]); kind++) {
		for (int call = 0; call < CALL_COUNT; call++) {
			transcribe(call, &kinds[kind]);
			close_range(first, SPARE, 0);
		}
	}
}

/* A dependency's constructor runs before a preload's. Each call is the first of its process. */
static void __attribute__((constructor)) before_the_preload(int argc, char **argv)
{
	if (argc < 2 || strcmp(argv[1], "each_call_may_come_first_in_a_constructor"))
		return;
	for (int call = 0, status; call < CALL_COUNT; call++) {
		if (!fork()) {
			transcribe(call, &kinds[0]);
			_exit(0);
		}
		if (wait(&status) < 0 || status)
			_exit(3);
	}
}
