/* The log itself: its levels, where it goes, and what it leaves alone. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "child.h"
#include "listed.h"
#include "said.h"

static int output;

/* Gives a line at each level. */
static void succeed_and_fail(void)
{
	dup2(output, STDOUT_FILENO);
	dup2(output, STDERR_FILENO);
	cm_listen(RDMA_PS_TCP, address_of("0.0.0.0", address_port()));
	CHECK_ERRNO(rdma_bind_addr(cm_new_id("id", RDMA_PS_TCP), address_of_server(AF_INET)),
		    EADDRNOTAVAIL);
}

/* What a new process prints with RDMACM_LOG set to this. */
static const char *printed_with(const char *level)
{
	if (level)
		setenv("RDMACM_LOG", level, 1);
	else
		unsetenv("RDMACM_LOG");
	output = memfd_create("output", 0);
	ibv_free_device_list(ibv_get_device_list(NULL));
	CHECK(child_succeeds(succeed_and_fail));
	lseek(output, 0, SEEK_SET);
	return said_in(output);
}

CASE(is_silent_unless_asked)
{
	const char *levels[] = { NULL, "", " \r\n", "0", "OFF", "none" };

	for (int i = 0; i < 6; i++)
		CHECK(!*printed_with(levels[i]));
	setenv("RDMACM_LOG_FILE", "log", 1);
	CHECK(!*printed_with(NULL));
	CHECK_ERRNO(access("log", F_OK), ENOENT);
}

CASE(takes_levels_however_they_are_typed)
{
	CHECK_LINE(printed_with("warn"), "warn: ", "in use");
	CHECK_LINE(printed_with("\tWarning "), "warn: ", "in use");

	const char *text = printed_with(" INFO\r\n");

	CHECK_TEXT(text, "info: ", "listening", "warn: ");
	CHECK(!strstr(text, "debug: "));
	CHECK_TEXT(printed_with("Debug\r"), "debug: ", "info: ", "warn: ");
	CHECK_TEXT(printed_with("loud\n\033[2J"),
		   "RDMACM_LOG=loud\\n\\x1b[2J is not warn, info or debug; using warn", "in use");
}

CASE(appends_to_a_file_or_says_why_not)
{
	setenv("RDMACM_LOG_FILE", " a log\r\n", 1);
	CHECK(!*printed_with("warn") && !*printed_with("warn"));
	CHECK_TEXT(said_in(open("a log", O_RDONLY)), "in use", "\n", "in use");
	setenv("RDMACM_LOG_FILE", "missing/log", 1);
	CHECK_LINE(printed_with("warn"), "in use", "RDMACM_LOG_FILE: No such file or directory");
}

static void warn_of_nothing(void)
{
	CHECK_ERRNO(rdma_listen(NULL, 1), EINVAL);
}

/* Daemons close every descriptor, and then open others. */
CASE(never_writes_to_a_descriptor_that_was_reused)
{
	setenv("RDMACM_LOG", "warn", 1);
	setenv("RDMACM_LOG_FILE", "log", 1);
	closefrom(3);
	warn_of_nothing();
	closefrom(3);

	int data = open("data", O_RDWR | O_CREAT, 0600);

	warn_of_nothing();
	CHECK_EQ(lseek(data, 0, SEEK_END), 0);
	CHECK_TEXT(said_in(open("log", O_RDONLY)), "not a live id", "not a live id");
}

CASE(leaves_errno_alone_when_it_cannot_write)
{
	setenv("RDMACM_LOG", "debug", 1);
	setenv("RDMACM_LOG_FILE", "/dev/full", 1);

	struct rdma_cm_id *id = cm_bound_id("id", RDMA_PS_TCP, address_of("127.0.0.1", 0));

	errno = EDOM;
	CHECK(!rdma_listen(id, 1) && errno == EDOM);
	CHECK_ERRNO(rdma_bind_addr(cm_new_id("id", RDMA_PS_TCP), rdma_get_local_addr(id)), EADDRNOTAVAIL);
}

CASE(keeps_names_as_text)
{
	struct rdma_addrinfo *info, hints = { .ai_flags = RAI_NUMERICHOST };
	char long_name[5000] = "";

	said_start("warn");
	CHECK(rdma_getaddrinfo("a\nrdmacm: \033[2J\xff%n", "7", &hints, &info));
	SAID("cannot look up \"a\\nrdmacm: \\x1b[2J\\xff%n\"");
	memset(long_name, '\n', sizeof(long_name) - 1);
	CHECK(rdma_getaddrinfo(long_name, "7", &hints, &info));
	SAID("cannot look up \"\\n\\n");
}

CASE(traces_a_connection)
{
	said_start("debug");

	struct cm_pair pair = cm_open(AF_INET);
	const char *client = "debug: id 2";
	const char *ends = formatted("%s at %s:%d to %s:%d on %s/%d: ", client,
				     case_setting("COMPAT_CLIENT_ADDR"),
				     ntohs(rdma_get_src_port(pair.client)),
				     case_setting("COMPAT_SERVER_ADDR"), address_port(),
				     case_setting("COMPAT_DEVICE"), pair.client->port_num);
	int mtu = 128 << pair.client->route.path_rec->mtu;
	struct ibv_port_attr port;

	CHECK_EQ(ibv_query_port(pair.client->verbs, pair.client->port_num, &port), 0);
	cm_close(&pair);

	const char *text = said_text();

	CHECK_EQ(!!strstr(text, "LID"), port.link_layer == IBV_LINK_LAYER_INFINIBAND);
	CHECK_TEXT(text, formatted("%s: created", client), "rdma_resolve_addr: Success, in ",
		   " us\n", formatted("%sevent RDMA_CM_EVENT_ADDR_RESOLVED, status 0", ends),
		   "rdma_resolve_route", formatted("%spath ", ends), formatted("MTU %d", mtu), "rdma_create_qp",
		   "rdma_connect", "CONNECT_REQUEST", "rdma_accept", "ESTABLISHED", "rdma_disconnect",
		   "DISCONNECTED", formatted("%srdma_destroy_ep", ends));
}

static void connect_once(void)
{
	struct cm_pair pair = cm_open(AF_INET);

	cm_close(&pair);
	address_change_port();
}

static void check_child_logs_too(void)
{
	connect_once();
	CHECK_TEXT(said_text(), formatted("rdmacm[%d]", getpid()), "connected");
	command_output(0, "log %d off", getpid());
}

CASE(changes_its_level_while_the_process_runs)
{
	said_start("off");
	connect_once();
	CHECK(!*said_text());
	CHECK_TEXT(command_output(0, "log %d INFO", getpid()), "logs at level info");
	CHECK(child_succeeds(check_child_logs_too));
	said_text();

	struct cm_pair pair = cm_open(AF_INET);
	struct ibv_qp_attr attributes = cm_query_qp(pair.client->qp);

	CHECK_TEXT(said_text(), formatted("connected, QP %d, peer's QP %d, GID index %d, MTU %d\n",
					  pair.client->qp->qp_num, pair.server->qp->qp_num,
					  attributes.ah_attr.grh.sgid_index, 128 << attributes.path_mtu));
	command_output(0, "log %d off", getpid());
	cm_close(&pair);
	CHECK(!*said_text());
}

CASE(follows_a_rotated_file_from_any_directory)
{
	int home = open(".", O_RDONLY);

	setenv("RDMACM_LOG", "warn", 1);
	setenv("RDMACM_LOG_FILE", "log", 1);
	warn_of_nothing();
	CHECK_EQ(rename("log", "log.1"), 0);
	CHECK_EQ(chdir("/proc"), 0);
	warn_of_nothing();
	CHECK_LINE(said_in(openat(home, "log.1", O_RDONLY)), "not a live id");
	CHECK_LINE(said_in(openat(home, "log", O_RDONLY)), "not a live id");
	CHECK_EQ(unlinkat(home, "log", 0), 0);
	warn_of_nothing();
	CHECK_LINE(said_in(openat(home, "log", O_RDONLY)), "not a live id");
}

CASE(says_that_a_client_with_its_own_qp_is_connected)
{
	struct cm_pair pair;
	struct rdma_conn_param parameters = { .qp_num = 4711 };

	said_start("info");
	pair = cm_prepare(RDMA_PS_TCP, AF_INET);
	CHECK_EQ(rdma_connect(pair.client, &parameters), 0);
	pair.server = cm_take_request(pair.listener);
	cm_create_qp(pair.server);
	CHECK_EQ(rdma_accept(pair.server, NULL), 0);
	cm_expect(pair.client, RDMA_CM_EVENT_CONNECT_RESPONSE);
	said_text();
	CHECK_EQ(rdma_establish(pair.client), 0);
	SAID("info: id 2 ", "connected, QP 4711");
}
