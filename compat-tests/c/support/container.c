#include "container.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "case.h"
#include "machine.h"

enum { NOBODY = 65534 };

void container_enter(void)
{
	machine_run("cp -a /dev/infiniband /run && chown -R nobody /run/infiniband && "
		    "mount --bind /run/infiniband /dev/infiniband");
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
