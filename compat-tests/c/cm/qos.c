/* The type of service, from rdma_set_option, rdma_set_priority and RDMACM_TOS. */
#include <dlfcn.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cm.h"
#include "ibacm.h"
#include "machine.h"

#include <rdma/rdma_cma_ext.h>

enum { UNSET = -1 };

static int set_option(struct rdma_cm_id *id, uint8_t tos)
{
	return rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof(tos));
}

static void expect_tos(struct rdma_cm_id *id, int tos)
{
	CHECK_EQ(id->route.path_rec->traffic_class, tos);
	CHECK_EQ(cm_query_qp(id->qp).ah_attr.grh.traffic_class, tos);
}

static struct sockaddr *server_at(uint16_t port)
{
	return address_of(case_setting("COMPAT_SERVER_ADDR"), port);
}

static struct cm_pair connect_with(int (*set)(struct rdma_cm_id *, uint8_t), int client_tos,
				   int listener_tos, uint16_t port)
{
	struct cm_pair pair = { cm_new_id("listener", RDMA_PS_TCP),
				cm_new_id("client", RDMA_PS_TCP), NULL };

	CHECK(listener_tos == UNSET || !set(pair.listener, listener_tos));
	CHECK(!rdma_bind_addr(pair.listener, server_at(port)) && !rdma_listen(pair.listener, 1));
	cm_resolve_addr(pair.client, address_of_client(AF_INET), server_at(port));
	CHECK(client_tos == UNSET || !set(pair.client, client_tos));
	cm_resolve_route(pair.client);
	cm_connect(&pair);
	return pair;
}

static void expect_both(struct cm_pair pair, int client_tos, int server_tos)
{
	expect_tos(pair.client, client_tos);
	expect_tos(pair.server, server_tos);
	cm_close(&pair);
}

static void expect_at_port(uint16_t port, int tos)
{
	expect_both(connect_with(NULL, UNSET, UNSET, port), tos, tos);
}

CASE(from_the_active_id)
{
	expect_at_port(4420, 0);
	expect_both(connect_with(set_option, 104, UNSET, 4420), 104, 104);
	expect_both(connect_with(rdma_set_priority, 96, UNSET, 4420), 96, 96);
	expect_both(connect_with(rdma_set_priority, 0, UNSET, 4420), 0, 0);
}

CASE(from_the_listening_id)
{
	expect_both(connect_with(set_option, UNSET, 104, 4420), 0, 104);
	expect_both(connect_with(rdma_set_priority, UNSET, 96, 4420), 0, 96);
	/* A client that chooses does so for both directions. */
	expect_both(connect_with(set_option, 32, 96, 4420), 32, 32);
}

static void expect_levels(const char *address, int client_tos, int listener_tos, int client_level,
			  int server_level)
{
	struct sockaddr *local = address_of(address, 0);
	struct cm_pair pair = { cm_new_id("listener", RDMA_PS_TCP),
				cm_new_id("client", RDMA_PS_TCP), NULL };
	struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_RTR };
	int mask;

	if (!strncmp(address, "fe80", 4))
		((struct sockaddr_in6 *)local)->sin6_scope_id = if_nametoindex("tagged");
	CHECK(!set_option(pair.listener, listener_tos) && !set_option(pair.client, client_tos));
	CHECK(!rdma_bind_addr(pair.listener, local) && !rdma_listen(pair.listener, 1));
	cm_resolve_addr(pair.client, local, rdma_get_local_addr(pair.listener));
	cm_resolve_route(pair.client);
	cm_request(&pair, NULL);
	CHECK_EQ(rdma_init_qp_attr(pair.server, &attributes, &mask), 0);
	CHECK_EQ(attributes.ah_attr.sl, server_level);
	cm_accept(&pair, NULL);
	CHECK_EQ(pair.client->route.path_rec->sl, client_level);
	CHECK_EQ(pair.server->route.path_rec->sl, server_level);
	cm_close(&pair);
}

/* The kernel gives the classes 104 and 16 the priorities 2 and 6. */
CASE(the_service_level_follows_a_vlans_egress_map)
{
	const char *const addresses[] = { "198.51.100.1", "2001:db8:5::1", "fe80::5" };

	machine_run("echo \"link add link $COMPAT_NETDEV name tagged up type vlan id 5 egress 2:3 6:5\n"
		    "address add 198.51.100.1/24 dev tagged\n"
		    "address add 2001:db8:5::1/64 dev tagged nodad\n"
		    "address add fe80::5/64 dev tagged nodad\" | ip -batch -");
	/* The GIDs are added by a work queue. */
	machine_run("cd /sys/class/infiniband/$COMPAT_DEVICE/ports/1/gids; "
		    "until [ $(cat * | grep -c -e c633:6401 -e 0db8:0005 -e '0000:0005$') = 3 ]; do :; done");
	for (size_t i = 0; i < sizeof(addresses) / sizeof(*addresses); i++)
		expect_levels(addresses[i], 0, 104, 0, 3);
	expect_levels(addresses[0], 104, 0, 3, 3);
	expect_levels(addresses[0], 0, 16, 0, 5);
	expect_levels(addresses[0], 16, 104, 5, 5);
}

CASE(with_a_route_from_ibacm)
{
	ibacm_start(IBACM_UNIX, ibacm_answer);
	expect_both(connect_with(set_option, 104, UNSET, 4420), 104, 104);
	/* Only the kernel knows the service level. */
	CHECK_EQ(ibacm_request_count(), 0);
}

CASE(priority_after_the_route_is_refused)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);

	CHECK_ERRNO(rdma_set_priority(pair.client, 96), EINVAL);
	CHECK_ERRNO(rdma_set_priority(NULL, 96), EINVAL);
	cm_connect(&pair);
	expect_both(pair, 0, 0);
}

CASE(variable_by_port_with_a_default)
{
	setenv("RDMACM_TOS", "4420=104,4421=0,32", 1);
	expect_at_port(4420, 104);
	expect_at_port(4421, 0);
	expect_at_port(4422, 32);
}

CASE(variable_without_a_default)
{
	setenv("RDMACM_TOS", "4420=104", 1);
	expect_at_port(4420, 104);
	expect_at_port(4421, 0);
}

CASE(variable_as_people_type_it)
{
	setenv("RDMACM_TOS", " 0X20 ,, 4420 = 104 ,\r\n", 1);
	expect_at_port(4420, 104);
	expect_at_port(4421, 32);
}

CASE(variable_reaches_listeners_and_endpoints)
{
	struct rdma_addrinfo *found;
	struct rdma_cm_id *id;

	setenv("RDMACM_TOS", "4420=104", 1);
	expect_both(connect_with(set_option, 0, UNSET, 4420), 0, 104);
	CHECK_EQ(rdma_getaddrinfo(case_setting("COMPAT_SERVER_ADDR"), "4420", NULL, &found), 0);
	CHECK_EQ(rdma_create_ep(&id, found, NULL, NULL), 0);
	CHECK_EQ(id->route.path_rec->traffic_class, 104);
}

CASE(the_programs_own_setting_wins)
{
	setenv("RDMACM_TOS", "4420=104,32", 1);
	expect_both(connect_with(set_option, 0, 8, 4420), 0, 8);
	expect_both(connect_with(rdma_set_priority, 64, UNSET, 4421), 64, 64);
	expect_both(connect_with(set_option, 0, 0, 4420), 0, 0);
}

/* Connects in a child, where the variables are read afresh, and returns what it logged. */
static const char *log_of_ignored(const char *value, const char *level)
{
	static char text[4096];
	FILE *log = tmpfile();
	int status = -1;

	CHECK(log);
	if (!fork()) {
		setenv("RDMACM_TOS", value, 1);
		setenv("RDMACM_LOG", level, 1);
		dup2(fileno(log), STDERR_FILENO);
		expect_at_port(4420, 0);
		_exit(0);
	}
	wait(&status);
	rewind(log);
	text[fread(text, 1, sizeof(text) - 1, log)] = '\0';
	fclose(log);
	if (status)
		FAIL("with %s: %s", value, text);
	return text;
}

CASE(malformed_variable_is_ignored_whole)
{
	const char *const values_and_reasons[][2] = {
		{ "4420=104,256", "from 0 to 255" },
		{ "32,70000=8", "from 1 to 65535" },
		{ "4420=104,32,64", "second default" },
		{ "4420=104,x\ny", "x\\ny" },
	};

	for (size_t i = 0; i < sizeof(values_and_reasons) / sizeof(*values_and_reasons); i++) {
		const char *log = log_of_ignored(values_and_reasons[i][0], "warn");

		if (!strstr(log, "RDMACM_TOS") || !strstr(log, values_and_reasons[i][1]) ||
		    strchr(log, '\n')[1])
			FAIL("not one line with the reason: %s", log);
	}
	CHECK(!*log_of_ignored("4420=104,256", ""));
}

static struct stat loaded_library(const char **path)
{
	struct stat file;
	Dl_info library;

	CHECK(dladdr(dlsym(RTLD_NEXT, "rdma_create_id"), &library) &&
	      !stat(library.dli_fname, &file));
	*path = library.dli_fname;
	return file;
}

CASE(variables_are_not_read_in_setuid_programs)
{
	const char *path;
	char inode[32];

	snprintf(inode, sizeof(inode), "%ju", (uintmax_t)loaded_library(&path).st_ino);
	if (getauxval(AT_SECURE)) {
		CHECK(!strcmp(case_setting("LIBRARY_INODE"), inode) && getenv("RDMACM_TOS"));
		expect_at_port(4420, 0);
		CHECK_ERRNO(access("log", F_OK), ENOENT);
		return;
	}
	/* Such a program ignores LD_PRELOAD, so the library takes the installed one's place. */
	setenv("LIBRARY", path, 1);
	setenv("LIBRARY_INODE", inode, 1);
	machine_run(
		"mount --bind \"$LIBRARY\" \"$(ldconfig -p | awk '$1 == \"librdmacm.so.1\" { print $NF; exit }')\"");
	setenv("RDMACM_TOS", "104", 1);
	setenv("RDMACM_LOG", "debug", 1);
	setenv("RDMACM_LOG_FILE", "log", 1);
	/* The kernel treats a differing effective group exactly as it does a set-id file. */
	CHECK_EQ(setegid(getgid() + 1), 0);
	execl("/proc/self/exe", "qos", "variables_are_not_read_in_setuid_programs", (char *)NULL);
	FAIL("cannot run again");
}
