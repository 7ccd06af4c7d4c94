#include "process.h"

#include "sockets.h"

void allow_descriptors(rlim_t count)
{
	struct rlimit limit;

	OK(getrlimit(RLIMIT_NOFILE, &limit));
	if (limit.rlim_cur < count && setrlimit(RLIMIT_NOFILE, &(struct rlimit){ count, count }))
		case_skip("the descriptor limit is too low");
}

long status_field(const char *name)
{
	FILE *file = fopen("/proc/self/status", "re");
	char line[256];

	CHECK(file);
	while (fgets(line, sizeof(line), file))
		if (!strncmp(line, name, strlen(name))) {
			fclose(file);
			return strtol(line + strlen(name), NULL, 10);
		}
	FAIL("there is no %s", name);
}
