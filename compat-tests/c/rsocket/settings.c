/* The SOL_RDMA options, and the defaults in /etc/rdma/rsocket. */
#include <infiniband/sa.h>
#include <sched.h>
#include <sys/mount.h>

#include "machine.h"
#include "tasks.h"

#define DIRECTORY "/etc/rdma/rsocket/"

static const struct {
	const char *file;
	int level, name, built_in, chosen;
} settings[] = {
	{ "sqsize_default", SOL_RDMA, RDMA_SQSIZE, 384, 48 },
	{ "rqsize_default", SOL_RDMA, RDMA_RQSIZE, 384, 80 },
	{ "inline_default", SOL_RDMA, RDMA_INLINE, 64, 32 },
	{ "iomap_size", SOL_RDMA, RDMA_IOMAPSIZE, 0, 5 },
	{ "mem_default", SOL_SOCKET, SO_RCVBUF, 131072, 65536 },
	{ "wmem_default", SOL_SOCKET, SO_SNDBUF, 131072, 32768 },
};

static int setting_of(int fd, int index)
{
	return get_option(fd, settings[index].level, settings[index].name);
}

static void check_stream(struct pair pair)
{
	struct task *writer = task_start(send_span, pair.client);

	CHECK(receives_pattern(pair.server, PATTERN_SPAN));
	CHECK_EQ(task_finish(writer), PATTERN_SPAN);
	CHECK(talks(pair.client, pair.server));
}

static int with_option(int name, int value)
{
	int fd = tcp_socket();

	OK(set_option(fd, SOL_RDMA, name, value));
	return fd;
}

CASE(options_read_back_pass_through_accept_and_are_then_fixed)
{
	for (int i = 0; settings[i].level == SOL_RDMA; i++) {
		int name = settings[i].name, value = settings[i].chosen;
		int client = with_option(name, value);

		CHECK_EQ(setting_of(client, i), value);

		struct pair pair = pair_of(listening(with_option(name, value)), client);

		/* A device may give more inline space than was asked for. */
		if (name == RDMA_INLINE)
			CHECK(setting_of(pair.server, i) >= value);
		else
			CHECK_EQ(setting_of(pair.server, i), value);
		CHECK_ERRNO(set_option(client, SOL_RDMA, name, value), EINVAL);
	}
}

CASE(the_smallest_queues_carry_a_stream)
{
	check_stream(pair_of(listening(with_option(RDMA_RQSIZE, 1)), with_option(RDMA_SQSIZE, 1)));
}

CASE(queues_are_cut_to_what_the_device_has)
{
	struct pair pair = pair_of(listening(with_option(RDMA_RQSIZE, INT32_MAX)),
				   with_option(RDMA_SQSIZE, INT32_MAX));

	CHECK(get_option(pair.client, SOL_RDMA, RDMA_SQSIZE) < 65535);
	CHECK(talks(pair.client, pair.server));
}

CASE(a_stream_needs_no_inline_space)
{
	check_stream(pair_of(listening(with_option(RDMA_INLINE, 0)), with_option(RDMA_INLINE, 0)));
}

CASE(bad_options_are_refused)
{
	int fd = tcp_socket();

	CHECK_ERRNO(set_option(fd, SOL_RDMA, 9999, 1), ENOPROTOOPT);
	CHECK_ERRNO(rsetsockopt(fd, SOL_RDMA, RDMA_SQSIZE, "x", 1), EINVAL);
	CHECK_ERRNO(rsetsockopt(fd, SOL_RDMA, RDMA_SQSIZE, NULL, sizeof(int)), EFAULT);
}

static struct ibv_path_data route_of(int fd)
{
	struct ibv_path_data routes[2];
	socklen_t length = sizeof(routes);

	OK(rgetsockopt(fd, SOL_RDMA, RDMA_ROUTE, routes, &length));
	CHECK_EQ(length, sizeof(routes[0]));
	return routes[0];
}

static int with_route(struct ibv_path_data *route)
{
	int fd = bound_socket(client_address(AF_INET), SOCK_STREAM);

	route->flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
	OK(rsetsockopt(fd, SOL_RDMA, RDMA_ROUTE, route, sizeof(*route)));
	return fd;
}

CASE(a_route_reads_back)
{
	struct ibv_path_data route = route_of(open_pair().client);
	struct ibv_path_data copy = route_of(with_route(&route));

	CHECK(!memcmp(&copy, &route, sizeof(route)));
}

CASE(one_connections_route_serves_another)
{
	struct pair pair = open_pair();
	struct ibv_path_data route = route_of(pair.client);

	pair = pair_of(pair.listener, with_route(&route));
	CHECK(talks(pair.client, pair.server));
}

/* The library reads the files once, so this comes before the first socket. */
static void start_with_no_files(void)
{
	machine_run("mkdir -p " DIRECTORY);
	OK(unshare(CLONE_NEWNS));
	OK(mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL));
	OK(mount("tmpfs", DIRECTORY, "tmpfs", 0, NULL));
	OK(chdir(DIRECTORY));
}

static void write_file(const char *name, const char *before, const char *text)
{
	FILE *file = fopen(name, "we");

	CHECK(file && fprintf(file, "%s%s", before, text) >= 0 && !fclose(file));
}

/* Makes the process's first socket, and gives what was logged at `level`. */
static const char *log_of_first_socket(const char *level)
{
	static char text[4096];
	int log = memfd_create("log", MFD_CLOEXEC), saved = dup(STDERR_FILENO);

	OK(level ? setenv("RDMACM_LOG", level, 1) : unsetenv("RDMACM_LOG"));
	CHECK(dup2(log, STDERR_FILENO) >= 0);

	int fd = rsocket(AF_INET, SOCK_STREAM, 0);

	CHECK(dup2(saved, STDERR_FILENO) >= 0 && fd >= 0);
	CHECK(pread(log, text, sizeof(text) - 1, 0) >= 0);
	fputs(text, stderr);
	return text;
}

static void check_built_in_defaults(void)
{
	int fd = tcp_socket();

	for (int i = 0; i < COUNT(settings); i++)
		CHECK_EQ(setting_of(fd, i), settings[i].built_in);
}

CASE(missing_files_leave_the_defaults_in_silence)
{
	start_with_no_files();
	CHECK(!*log_of_first_socket("warn"));
	check_built_in_defaults();
}

static void check_files_are_read(const char *before, const char *after)
{
	start_with_no_files();
	for (int i = 0; i < COUNT(settings); i++) {
		char text[32];

		snprintf(text, sizeof(text), "%d%s", settings[i].chosen, after);
		write_file(settings[i].file, before, text);
	}
	write_file("polling_time", before, "0");
	write_file("wake_up_interval", before, "5000");
	CHECK(!*log_of_first_socket("warn"));
	for (int i = 0; i < COUNT(settings); i++)
		CHECK_EQ(setting_of(tcp_socket(), i), settings[i].chosen);
	check_stream(open_pair());
}

CASE(clean_files_set_the_defaults)
{
	check_files_are_read("", "\n");
}

CASE(spaces_empty_lines_and_crlf_are_harmless)
{
	check_files_are_read("\r\n \t", " \r\n\r\n");
}

static void write_bad_values(void)
{
	const char *values[] = { "many\n", "-5\n", "", "1.5\n", "99999999999999999999\n", "\xff\x1b[2J\n" };

	start_with_no_files();
	for (int i = 0; i < COUNT(settings); i++)
		write_file(settings[i].file, "", values[i]);
}

CASE(bad_values_are_named_in_the_log_and_ignored)
{
	write_bad_values();

	const char *log = log_of_first_socket("warn");

	/* An empty file says nothing, so it need not be mentioned. */
	for (int i = 0; i < COUNT(settings); i++)
		if (settings[i].name != RDMA_INLINE || settings[i].level != SOL_RDMA) {
			char path[64];

			snprintf(path, sizeof(path), DIRECTORY "%s", settings[i].file);
			CHECK(strstr(log, path));
		}
	CHECK(strstr(log, "many") && !strchr(log, '\x1b'));
	check_built_in_defaults();
}

CASE(bad_values_print_nothing_unasked)
{
	write_bad_values();
	CHECK(!*log_of_first_socket(NULL));
}

CASE(values_that_are_too_small_still_give_a_working_socket)
{
	start_with_no_files();
	for (int i = 0; i < COUNT(settings); i++)
		write_file(settings[i].file, "", "0\n");

	struct pair pair = open_pair();

	CHECK(talks(pair.client, pair.server));
}

CASE(the_files_are_read_once)
{
	start_with_no_files();
	check_built_in_defaults();
	write_file("sqsize_default", "", "48\n");
	check_built_in_defaults();
}
