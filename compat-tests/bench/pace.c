/* pace PROGRAM...: the time between lines of output, for a program that prints no timings. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure.h"

enum { LINES_IN_BATCH = 20 };

static void read_line(void)
{
	for (int byte = 0; byte != '\n';)
		if ((byte = getchar()) == EOF)
			errx(EXIT_FAILURE, "fewer than %d lines", BATCHES * LINES_IN_BATCH);
}

int main(int argc, char **argv)
{
	int output[2], status;
	pid_t child;

	if (argc < 2)
		errx(EXIT_FAILURE, "usage: pace PROGRAM...");
	if (pipe(output) || (child = fork()) < 0)
		err(EXIT_FAILURE, "cannot start %s", argv[1]);
	if (!child) {
		dup2(output[1], STDOUT_FILENO);
		execvp(argv[1], argv + 1);
		err(EXIT_FAILURE, "cannot run %s", argv[1]);
	}
	dup2(output[0], STDIN_FILENO);
	close(output[1]);
	report("us", measure(read_line, LINES_IN_BATCH).elapsed_us);
	return waitpid(child, &status, 0) != child || status;
}
