#include "family.h"

#include <sys/wait.h>

#include "said.h"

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

void exec_again(int role, const char *const *variables)
{
	char line[4096] = "";
	int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);

	CHECK(read(file, line, sizeof(line) - 1) > 0 && !close(file));
	OK(setenv("COMPAT_ROLE", formatted("%d", role), 1));
	for (; *variables; variables++)
		OK(strchr(*variables, '=') ? putenv((char *)*variables) : unsetenv(*variables));
	execl(line, line, line + strlen(line) + 1, NULL);
	FAIL("exec");
}

int role(void)
{
	const char *number = getenv("COMPAT_ROLE");

	return number ? atoi(number) : -1;
}

void need_root(void)
{
	if (geteuid())
		case_skip("only root can do this");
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
