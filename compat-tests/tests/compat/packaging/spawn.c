/* Spawns a file that is no program. The oldest version of posix_spawn would give it to the shell. */
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(void)
{
	char *arguments[] = { "/empty", NULL };
	pid_t child;

	close(creat(arguments[0], 0755));
	puts(strerror(posix_spawn(&child, arguments[0], NULL, NULL, arguments, NULL)));
	return 0;
}
