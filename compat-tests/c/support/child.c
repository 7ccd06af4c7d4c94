#include "child.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "case.h"

enum { LIMIT_SECONDS = 60 };

bool child_succeeds(void (*body)(void))
{
	pid_t child = fork();
	int status = -1;

	if (!child) {
		alarm(LIMIT_SECONDS);
		body();
		_exit(0);
	}
	CHECK(child > 0 && waitpid(child, &status, 0) == child);
	if (WIFSIGNALED(status))
		fprintf(stderr, "the child was killed by signal %d\n", WTERMSIG(status));
	return status == 0;
}
