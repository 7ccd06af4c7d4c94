#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "shim.h"

long now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Like a wait for firmware, it is neither interrupted nor cancelled. */
void sleep_us(long duration)
{
	struct timespec left = { duration / 1000000, duration % 1000000 * 1000 };
	int error = errno;

	while (duration > 0 && syscall(SYS_nanosleep, &left, &left))
		;
	errno = error;
}
