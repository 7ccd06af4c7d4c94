#include "family.h"

#include <sys/syscall.h>
#include <sys/wait.h>

enum { ECHO_BYTES = 600000 };

int reap(pid_t child)
{
	int status = -1;

	WAIT_UNTIL(waitpid(child, &status, WNOHANG) == child);
	return status;
}

void echo(int fd)
{
	char buffer[1 << 16];
	ssize_t count;

	while ((count = read(fd, buffer, sizeof(buffer))) > 0)
		CHECK_EQ(write(fd, buffer, count), count);
	OK(count);
}

static long send_and_end(int fd)
{
	send_pattern(fd, ECHO_BYTES);
	return shutdown(fd, SHUT_WR);
}

bool is_echoed(int fd)
{
	struct task *sender = task_start(send_and_end, fd);

	return receives_pattern(fd, ECHO_BYTES) && !task_finish(sender) && !next_receive(fd);
}

int plain_socket(void)
{
	/* The preload goes by number, and has never seen a socket with one as high. */
	int low = syscall(SYS_socket, AF_INET, SOCK_STREAM, 0);
	static int high = 200;

	CHECK_EQ(syscall(SYS_fcntl, low, F_DUPFD, high), high);
	OK(close(low));
	return high++;
}

void add_member(int set, int fd, uint32_t events)
{
	struct epoll_event event = { events, { .fd = fd } };

	OK(epoll_ctl(set, EPOLL_CTL_ADD, fd, &event));
}

int set_of(int fd, uint32_t events)
{
	int set = epoll_create1(0);

	add_member(set, fd, events);
	return set;
}
