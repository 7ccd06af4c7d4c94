/*
 * Linked with every differential program, this runs their cases in one process: in an emulator,
 * valgrind takes longer to start, or to fork, than they take to run.
 */
#include <dlfcn.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "child.h"
#include "ibacm.h"
#include "trace.h"

/* The library gives ibacm a second, and valgrind can take longer to start the stand-in's thread. */
int poll(struct pollfd *fds, nfds_t nfds, int timeout)
{
	typeof(poll) *real = dlsym(RTLD_NEXT, "poll");
	struct stat file;

	if (nfds == 1 && timeout >= 0 && !fstat(fds->fd, &file) && S_ISSOCK(file.st_mode))
		timeout = CM_TIMEOUT_MS;
	return real(fds, nfds, timeout);
}

CASE(every_case)
{
	const struct test_case *test;

	/* valgrind reports to its own copy of this descriptor. */
	CHECK(freopen("/dev/null", "w", stdout));
	for (int i = 0; (test = case_at(i)); i++) {
		/* valgrind refuses the first one's limit, and the second one would upset the rest. */
		if (!strcmp(test->name, "without_descriptors") ||
		    !strcmp(test->name, "appear_and_vanish") || test->body == case_every_case)
			continue;
		fprintf(stderr, "%s\n", test->name);
		address_change_port();
		trace_exact_values = true;
		cm_observer = NULL;
		if (!strcmp(test->name, "without_netlink"))
			CHECK(child_succeeds(test->body));
		else
			test->body();
		if (!unlink("/run/ibacm.port") + !unlink("/run/ibacm.sock"))
			ibacm_stop();
	}
}
