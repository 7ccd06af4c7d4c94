#include "tracer.h"

#include <glob.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "said.h"
#include "sockets.h"

#ifndef SYS_epoll_wait
#define SYS_epoll_wait SYS_epoll_pwait
#endif

static pid_t preloads_thread(pid_t process)
{
	glob_t names;
	pid_t thread = 0;

	OK(glob(formatted("/proc/%d/task/*/comm", process), 0, NULL, &names));
	for (char **path = names.gl_pathv; *path && !thread; path++) {
		FILE *file = fopen(*path, "re");
		char name[32];

		CHECK(file && fgets(name, sizeof(name), file) && !fclose(file));
		if (!strcmp(name, "rspreload\n"))
			CHECK_EQ(sscanf(*path, "/proc/%*d/task/%d", &thread), 1);
	}
	globfree(&names);
	CHECK(thread);
	return thread;
}

static void await_stop(pid_t thread)
{
	int status;

	CHECK(waitpid(thread, &status, __WALL) == thread && WIFSTOPPED(status));
}

pid_t trace_preload(pid_t process)
{
	pid_t thread = preloads_thread(process);

	/* Without the option, the kernel does not say which system call a stop is in. */
	OK(ptrace(PTRACE_SEIZE, thread, NULL, PTRACE_O_TRACESYSGOOD));
	OK(ptrace(PTRACE_INTERRUPT, thread, NULL, NULL));
	await_stop(thread);
	return thread;
}

void run_until_idle(pid_t thread)
{
	struct __ptrace_syscall_info call = { 0 };
	long give_up = now_ms() + PATIENCE_MS;
	bool is_in_wait = false;

	while (!is_in_wait || call.op != PTRACE_SYSCALL_INFO_EXIT || call.exit.rval) {
		CHECK(now_ms() < give_up);
		OK(ptrace(PTRACE_SYSCALL, thread, NULL, NULL));
		await_stop(thread);
		CHECK(ptrace(PTRACE_GET_SYSCALL_INFO, thread, sizeof(call), &call) > 0);
		if (call.op == PTRACE_SYSCALL_INFO_ENTRY)
			is_in_wait = call.entry.nr == SYS_epoll_wait;
	}
}

void release(pid_t thread)
{
	OK(ptrace(PTRACE_DETACH, thread, NULL, NULL));
}
