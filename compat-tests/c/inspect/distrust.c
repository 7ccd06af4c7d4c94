/* Neither the command nor the library trusts the table, and only those who may inspect see it. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "child.h"
#include "listed.h"
#include "said.h"

enum { MAGIC_AND_PID = 12, SPOILT = 16384 };

static int table_descriptor(void)
{
	for (int fd = 3; fd < 64; fd++) {
		char target[64] = "";

		if (readlink(formatted("/proc/self/fd/%d", fd), target, 63) > 0 &&
		    strstr(target, "memfd:rdmacm-status"))
			return fd;
	}
	FAIL("the process has no table");
}

static void check_printable(const char *text)
{
	for (; *text; text++)
		CHECK((*text == '\n' || (unsigned char)*text >= ' ') && *text != 0x7f);
}

CASE(a_table_full_of_noise)
{
	struct cm_pair pair = cm_open(AF_INET);
	unsigned char noise[SPOILT];
	int table = table_descriptor();

	CHECK_ERRNO(ftruncate(table, 0), EPERM);
	CHECK(fcntl(table, F_GETFD) & FD_CLOEXEC);
	prctl(PR_SET_NAME, "a\033[2J\nb");
	cm_close(&pair);
	/* Small bytes make states and kinds that exist. */
	for (int range = 4; range <= 256; range *= 8) {
		for (int at = 0; at < SPOILT; at++)
			noise[at] = random() % range;
		/* The log stays off. */
		noise[0] = 1;
		CHECK_EQ(pwrite(table, noise, SPOILT - MAGIC_AND_PID, MAGIC_AND_PID), SPOILT - MAGIC_AND_PID);
		check_printable(command_output(0, "ss -p %d", getpid()));
		check_printable(command_output(0, "ss -p %d --summary", getpid()));
		check_printable(listing_of(getpid()));
		address_change_port();
		pair = cm_open(AF_INET);
		cm_close(&pair);
	}
}

CASE(a_file_that_only_has_the_name)
{
	char page[8192] = "rdmacm\0\1";
	int unsealed = memfd_create("rdmacm-status", 0), empty = memfd_create("rdmacm-status", MFD_ALLOW_SEALING);
	uint32_t pid = getpid();

	memcpy(page + 8, &pid, sizeof(pid));
	CHECK_EQ(write(unsealed, page, sizeof(page)), sizeof(page));
	CHECK_EQ(fcntl(empty, F_ADD_SEALS, F_SEAL_SHRINK), 0);
	CHECK_TEXT(command_output(1, "log %d debug", getpid()), "does not run on librdmacm-rs");
	CHECK(pread(unsealed, page, sizeof(page), 0) > 0 && !page[12]);
}

static void look_as_nobody(void)
{
	int command = open(case_setting("COMPAT_COMMAND"), O_RDONLY);

	setenv("COMPAT_COMMAND", formatted("/proc/self/fd/%d", command), 1);
	unsetenv("LD_PRELOAD");
	unsetenv("LD_AUDIT");
	if (setgid(65534) || setuid(65534))
		case_skip("it needs root");
	CHECK(!strcmp(command_output(0, "ss --json"), "[]\n"));
	CHECK_TEXT(command_output(1, "ss -p %d", getppid()), "Permission denied");
	CHECK_TEXT(command_output(1, "log %d debug", getppid()), "Permission denied");
}

CASE(another_user_sees_and_changes_nothing)
{
	cm_listen(RDMA_PS_TCP, address_of_server(AF_INET));
	CHECK(child_succeeds(look_as_nobody));
	CHECK_TEXT(command_output(1, "ss -p 4194999"), "there is no process 4194999");
}
