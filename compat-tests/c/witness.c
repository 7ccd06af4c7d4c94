/*
 * An LD_AUDIT module that records which files a process loads as librdmacm, libibverbs and
 * librspreload, at start-up or by dlopen. Each is a line of "device inode path" in
 * $COMPAT_WITNESS.
 */
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A copy, because some programs overwrite their environment. */
static char record_path[PATH_MAX];

unsigned int la_version(unsigned int version)
{
	const char *path = getenv("COMPAT_WITNESS");

	snprintf(record_path, sizeof(record_path), "%s", path ? path : "");
	return version;
}

unsigned int la_objopen(struct link_map *map, Lmid_t namespace, uintptr_t *cookie)
{
	const char *name = basename(map->l_name);
	struct stat file;
	int record;

	(void)namespace;
	(void)cookie;
	if (!strstr(name, "librdmacm.so") && !strstr(name, "libibverbs.so") &&
	    !strstr(name, "librspreload.so"))
		return 0;
	record = open(record_path, O_WRONLY | O_APPEND | O_CLOEXEC);
	if (record < 0)
		return 0;
	if (!stat(map->l_name, &file))
		dprintf(record, "%ju %ju %s\n", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino,
			map->l_name);
	close(record);
	return 0;
}
