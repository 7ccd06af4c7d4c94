#include "container.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "case.h"

#define NODES "/dev/infiniband"
#define COPIES "/run/infiniband"

enum { NOBODY = 65534 };

void container_enter(void)
{
	struct stat status;
	glob_t nodes;

	case_setting("COMPAT_DISPOSABLE");
	CHECK_EQ(glob(NODES "/*", 0, NULL, &nodes), 0);
	CHECK(!mkdir(COPIES, 0755) && !chown(COPIES, NOBODY, NOBODY));
	for (size_t i = 0; i < nodes.gl_pathc; i++) {
		char copy[64];

		snprintf(copy, sizeof(copy), COPIES "/%s", basename(nodes.gl_pathv[i]));
		CHECK(!stat(nodes.gl_pathv[i], &status) && !mknod(copy, status.st_mode, status.st_rdev) &&
		      !chown(copy, NOBODY, NOBODY));
	}
	globfree(&nodes);
	CHECK_EQ(mount(COPIES, NODES, NULL, MS_BIND, NULL), 0);
	CHECK_EQ(setgid(NOBODY), 0);
	CHECK_EQ(setuid(NOBODY), 0);
}

const char *container_node_of(const char *device)
{
	static char node[64];
	glob_t files;

	CHECK_EQ(glob("/sys/class/infiniband_verbs/uverbs*/ibdev", 0, NULL, &files), 0);
	*node = '\0';
	for (size_t i = 0; i < files.gl_pathc; i++) {
		char name[64], *path = files.gl_pathv[i];
		FILE *file = fopen(path, "r");

		CHECK(file && fscanf(file, "%63s", name) == 1);
		fclose(file);
		*strrchr(path, '/') = '\0';
		if (!strcmp(name, device))
			snprintf(node, sizeof(node), "/dev/infiniband/%s", basename(path));
	}
	globfree(&files);
	CHECK(*node);
	return node;
}
