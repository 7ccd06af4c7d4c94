#include "machine.h"

#include <stdlib.h>

#include "case.h"

#define ADD_ADDRESSES                                                \
	"address add " SPARE_SERVER_ADDR "/24 dev " SPARE_NETDEV "\n" \
	"address add " SPARE_CLIENT_ADDR "/24 dev " SPARE_NETDEV "\n"

void machine_run(const char *command)
{
	case_setting("COMPAT_DISPOSABLE");
	if (system(command))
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
