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

bool descriptor_is(int fd, const char *kind)
{
	char path[64], target[256] = "";

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return readlink(path, target, sizeof(target) - 1) > 0 && strstr(target, kind);
}

int count_descriptors(const char *kind)
{
	int count = 0;

	for (int fd = 0; fd < 1024; fd++)
		count += descriptor_is(fd, kind);
	return count;
}
