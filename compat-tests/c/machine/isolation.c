/* The harness's promise to cases that wreck the machine: the next one finds it as new. */
#include "case.h"

#include <fcntl.h>
#include <net/if.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void check_address_is_on_the_device(const char *setting)
{
	struct addrinfo *address;
	struct rdma_cm_id *id;

	CHECK_EQ(getaddrinfo(case_setting(setting), NULL, NULL, &address), 0);
	CHECK_EQ(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP), 0);
	CHECK_EQ(rdma_bind_addr(id, address->ai_addr), 0);
	CHECK(id->verbs && !strcmp(id->verbs->device->name, case_setting("COMPAT_DEVICE")));
	CHECK_EQ(rdma_destroy_id(id), 0);
	freeaddrinfo(address);
}

/* In a child, because Soft-RoCE cannot be removed while a process has it open. */
static void check_addresses(void)
{
	int status;

	if (fork() == 0) {
		check_address_is_on_the_device("COMPAT_SERVER_ADDR");
		check_address_is_on_the_device("COMPAT_CLIENT_ADDR");
		check_address_is_on_the_device("COMPAT_SERVER_ADDR6");
		check_address_is_on_the_device("COMPAT_CLIENT_ADDR6");
		_exit(0);
	}
	CHECK(wait(&status) > 0);
	CHECK_EQ(status, 0);
}

static void leave_a_daemon_behind(void)
{
	int lock = open("/tmp/compat-daemon.lock", O_CREAT | O_RDWR, 0600);
	int detached[2];
	char byte = 0;

	CHECK_EQ(flock(lock, LOCK_EX | LOCK_NB), 0);
	CHECK_EQ(pipe(detached), 0);
	if (fork() == 0) {
		CHECK(setsid() > 0);
		CHECK_EQ(write(detached[1], &byte, 1), 1);
		pause();
	}
	CHECK_EQ(read(detached[0], &byte, 1), 1);
}

static void check_then_wreck(void)
{
	case_setting("COMPAT_DISPOSABLE");
	check_addresses();
	CHECK_EQ(if_nametoindex("bond7"), 0);
	CHECK_EQ(mkdir("/run/leftover", 0700), 0);

	leave_a_daemon_behind();
	CHECK_EQ(system("ip link add bond7 type bond && rdma link delete $COMPAT_DEVICE && "
			"ip address flush dev $COMPAT_NETDEV"),
		 0);
}

CASE(is_new_at_first)
{
	check_then_wreck();
}

CASE(is_new_again_after_a_wreck)
{
	check_then_wreck();
}
