#include "machine.h"

#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "case.h"

#define ADD_ADDRESSES                                                \
	"address add " SPARE_SERVER_ADDR "/24 dev " SPARE_NETDEV "\n" \
	"address add " SPARE_CLIENT_ADDR "/24 dev " SPARE_NETDEV "\n"

enum { MAX_VARIABLES = 64 };

void machine_run(const char *command)
{
	char *arguments[] = { "sh", "-c", (char *)command, NULL }, *variables[MAX_VARIABLES + 1] = { 0 };
	int count = 0, status;
	pid_t shell;

	case_setting("COMPAT_DISPOSABLE");
	/* The tools need neither the library nor its witness, which double the cost of each. */
	for (char **variable = environ; *variable; variable++) {
		CHECK(count < MAX_VARIABLES);
		if (strncmp(*variable, "LD_", strlen("LD_")))
			variables[count++] = *variable;
	}
	CHECK_EQ(posix_spawn(&shell, "/bin/sh", NULL, NULL, arguments, variables), 0);
	if (TEMP_FAILURE_RETRY(waitpid(shell, &status, 0)) != shell || status)
		FAIL("%s", command);
}

/* The link address is fixed because it shows in RoCE's path records. */
void machine_add_spare_link(void)
{
	machine_run("echo 'link add " SPARE_NETDEV " address 02:00:00:00:00:01 up type dummy\n" ADD_ADDRESSES "' | ip -batch -");
}

void machine_add_spare_bond(void)
{
	machine_run("echo 'link add " SPARE_NETDEV " type bond mode active-backup fail_over_mac active\n"
		    "link add leg0 type dummy\nlink set leg0 master " SPARE_NETDEV "\n"
		    "link add leg1 type dummy\nlink set leg1 master " SPARE_NETDEV "\n"
		    "link set " SPARE_NETDEV " up\n" ADD_ADDRESSES "' | ip -batch -");
}

void machine_add_spare_device(void)
{
	machine_run("rdma link add " SPARE_DEVICE " type rxe netdev " SPARE_NETDEV);
}
