/* A busy connection moves to RDMA, and no other costs anything. */
#include <glob.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "machine.h"
#include "support/transport.h"

static bool is_loaded(const char *library)
{
	void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);

	return handle && !dlclose(handle);
}

CASE(a_busy_connection_moves_and_keeps_its_socket)
{
	struct connection ends = open_connection();
	int fd = ends.client->fd, protocol = 0;
	struct stat before, after;

	OK(fstat(fd, &before));
	CHECK(is_on_tcp(ends));
	moved(ends);
	CHECK(!fstat(fd, &after) && after.st_ino == before.st_ino);
	OK(UNSEEN(getsockopt)(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){ sizeof(int) }));
	CHECK_EQ(protocol, IPPROTO_TCP);
	CHECK(same_address(local_name(fd), ends.server->remote));
	CHECK(same_address(peer_name(fd), ends.server->local));
	CHECK_EQ(is_loaded("libibverbs.so.1"), on_rdma);
	CHECK_EQ(status_of(getpid(), "VmPin") > 0, on_rdma);
}

/* The harness loads rdma-core's. */
CASE(beside_another_librdmacm)
{
	void *(*open_channel)(void) = dlsym(RTLD_DEFAULT, "rdma_create_event_channel");

	CHECK(open_channel && open_channel());
	moved(open_connection());
}

static void echo_each_client(int listener)
{
	for (;;) {
		int fd = accept(listener, NULL, NULL);

		echo(fd);
		OK(close(fd));
	}
}

CASE(short_connections_cost_nothing)
{
	int listener = bound_socket(server_address(AF_INET), SOCK_STREAM);
	union address address = local_name(listener);
	pid_t server = IN_CHILD(OK(listen(listener, 4)); echo_each_client(listener));

	WAIT_UNTIL(get_option(listener, SOL_SOCKET, SO_ACCEPTCONN));
	OK(close(listener));
	/* Together they would be busy many times over. */
	for (int i = 0; i < 40; i++) {
		struct connection ends = { endpoint_of(dial(address)), NULL };

		CHECK(is_on_tcp(ends));
		CHECK_EQ(ends.client->tcp_bytes, ends.client->sent + ends.client->received);
		OK(status_of(server, "VmPin"));
		OK(close(ends.client->fd));
	}
	CHECK(!is_loaded("libibverbs.so.1"));
	CHECK_EQ(status_of(getpid(), "Threads"), 1);
}

CASE(a_slow_trickle_stays_on_tcp)
{
	struct connection ends = open_connection();

	/* 160 calls at each end, and never 100 in five seconds. */
	for (int i = 0; i < 8; i++) {
		CHECK(is_on_tcp(ends));
		poll(NULL, 0, 1500);
	}
	CHECK(!is_loaded("libibverbs.so.1"));
}

static bool holds_nothing(pid_t pid)
{
	return !status_of(pid, "VmPin") && !queue_pairs_of(pid);
}

CASE(an_idle_connection_gives_everything_back_and_moves_again)
{
	struct connection ends = moved(open_workers_connection());
	pid_t client = pid_of(ends.client), server = pid_of(ends.server);

	CHECK_EQ(queue_pairs_of(client), on_rdma);
	CHECK_EQ(queue_pairs_of(server), on_rdma);
	begin(ends.server, get, 1);
	sleep(8);
	WAIT_UNTIL(holds_nothing(client) && holds_nothing(server));
	run(ends.client, put, 1);
	finish(ends.server);
	moved(ends);
}

CASE(a_closed_connection_gives_everything_back)
{
	struct connection ends = moved(open_workers_connection());

	run(ends.client, close_endpoint, 0);
	run(ends.server, get_until_end, 0);
	WAIT_UNTIL(holds_nothing(pid_of(ends.client)) && holds_nothing(pid_of(ends.server)));
}

static void check_bulk(struct endpoint *from, struct endpoint *to)
{
	begin(to, get_until_end, 0);
	run(from, put_until_moved, PATTERN_SPAN);
	run(from, close_endpoint, 0);
	finish(to);
	OK(in_flight(from, to));
}

CASE(bulk_from_the_client)
{
	struct connection ends = open_workers_connection();

	check_bulk(ends.client, ends.server);
}

CASE(bulk_from_the_server)
{
	struct connection ends = open_workers_connection();

	check_bulk(ends.server, ends.client);
}

static void *get_everything(void *end)
{
	get_until_end(end, 0);
	return NULL;
}

static void stream_both_ways(struct endpoint *end, size_t span)
{
	pthread_t reader;

	OK(pthread_create(&reader, NULL, get_everything, end));
	put_until_moved(end, span);
	OK(pthread_detach(reader));
}

CASE(bulk_both_ways_at_once)
{
	struct connection ends = open_workers_connection();

	begin(ends.client, stream_both_ways, PATTERN_SPAN);
	run(ends.server, stream_both_ways, PATTERN_SPAN);
	finish(ends.client);
	WAIT_UNTIL(!in_flight(ends.client, ends.server) && !in_flight(ends.server, ends.client));
}

enum { HUGE = 8 * PATTERN_SPAN, SMALL_BUFFER = 1 << 16, SIP = 1 << 15 };

/* It reads ever more slowly while TCP carries the bytes, so that the call outlasts the move. */
static void get_slowly_until_moved(struct endpoint *end, size_t total)
{
	OK(set_option(end->fd, SOL_SOCKET, SO_RCVBUF, 4 * SMALL_BUFFER));
	while (end->received < total) {
		get(end, SIP);
		if (on_rdma && end->received > PATTERN_SPAN && tcp_bytes_arrived(end->fd) >= end->received)
			usleep(end->received / 64);
	}
}

static void check_one_call(ssize_t (*call)(int fd, int file))
{
	struct connection ends = open_connection();
	int fd = ends.client->fd, file = memfd_create("payload", 0);

	for (size_t done = 0; done < HUGE; done += PATTERN_SPAN)
		CHECK_EQ(pwrite(file, pattern(done), PATTERN_SPAN, done), PATTERN_SPAN);
	OK(set_option(fd, SOL_SOCKET, SO_SNDBUF, SMALL_BUFFER));
	begin(ends.server, get_slowly_until_moved, HUGE);
	CHECK_EQ(call(fd, file), HUGE);
	finish(ends.server);
	CHECK_EQ(tcp_bytes_written(fd) < HUGE, on_rdma);
}

static ssize_t write_file(int fd, int file)
{
	return write(fd, mmap(NULL, HUGE, PROT_READ, MAP_SHARED, file, 0), HUGE);
}

CASE(in_the_middle_of_one_write)
{
	check_one_call(write_file);
}

static ssize_t send_file(int fd, int file)
{
	return sendfile(fd, file, NULL, HUGE);
}

CASE(in_the_middle_of_one_sendfile)
{
	check_one_call(send_file);
}

CASE(over_ipv6)
{
	moved(connection_at(NULL, worker_fork(), client_address(AF_INET6), server_address(AF_INET6),
			    wildcard_address(AF_INET6)));
}

CASE(with_a_mapped_address_at_either_end)
{
	union address client = client_address(AF_INET), server = server_address(AF_INET);
	struct worker *worker = worker_fork();

	moved(connection_at(NULL, worker, client, server, wildcard_address(AF_INET6)));
	moved(connection_at(NULL, worker, mapped(client), mapped(server), server));
}

CASE(between_two_ports_of_one_address)
{
	union address server = server_address(AF_INET);

	moved(connection_at(NULL, worker_fork(), wildcard_address(AF_INET), server, server));
}

static void check_fork_after_accept(bool parent_closes)
{
	struct connection ends = connection_between(worker_fork(), NULL);

	/* The parent reads the start of the request, and leaves the rest. */
	run(ends.client, put, 300);
	get(ends.server, 100);
	pass_to_child(ends.server, 0);
	CHECK(!parent_closes || !close(ends.server->fd));
	run(ends.server, get, 200);
	moved(ends);
	CHECK_EQ(status_of(pid_of(ends.server), "VmPin") > 0, on_rdma);
	OK(status_of(getpid(), "VmPin"));
}

CASE(in_a_child_that_was_forked_after_accept)
{
	check_fork_after_accept(true);
}

CASE(in_a_child_whose_parent_keeps_the_descriptor)
{
	check_fork_after_accept(false);
}

CASE(several_connections_at_once_keep_their_own_bytes)
{
	struct worker *server = worker_fork();
	struct connection all[10];
	int on_tcp = COUNT(all);

	for (int i = 0; i < COUNT(all); i++) {
		all[i] = connection_between(NULL, server);
		/* Each has another place in the stream. */
		put(all[i].client, 1 + i);
		run(all[i].server, get, 1 + i);
	}
	for (long give_up = now_ms() + 2 * PATIENCE_MS; on_tcp; CHECK(now_ms() < give_up)) {
		on_tcp = 0;
		for (int i = 0; i < COUNT(all); i++)
			on_tcp += is_on_rdma(all[i]) != on_rdma;
	}
}

/* Calls `matches` for each of this process's descriptors, and counts. */
static int count_descriptors(bool (*matches)(int fd, const char *target))
{
	glob_t links;
	int count = 0;

	OK(glob("/proc/self/fd/*", 0, NULL, &links));
	for (size_t i = 0; i < links.gl_pathc; i++) {
		char target[256] = "";

		if (readlink(links.gl_pathv[i], target, sizeof(target) - 1) > 0)
			count += matches(atoi(basename(links.gl_pathv[i])), target);
	}
	globfree(&links);
	return count;
}

static bool is_a_device(int, const char *target)
{
	return strstr(target, "/dev/infiniband/uverbs");
}

CASE(only_the_device_in_use_is_opened)
{
	machine_add_spare_link();
	machine_add_spare_device();
	moved(open_connection());
	CHECK_EQ(count_descriptors(is_a_device), on_rdma);
}

static bool is_a_named_socket(int fd, const char *)
{
	struct sockaddr_storage name = { 0 };
	socklen_t length = sizeof(name);

	return !UNSEEN(getsockname)(fd, (struct sockaddr *)&name, &length) &&
	       name.ss_family != AF_NETLINK && length > sizeof(name.ss_family);
}

static bool is_inherited(int fd, const char *)
{
	return !(UNSEEN(fcntl)(fd, F_GETFD) & FD_CLOEXEC);
}

CASE(it_opens_nothing_that_others_could_call_or_inherit)
{
	struct connection ends = open_connection();
	int named = count_descriptors(is_a_named_socket), inherited = count_descriptors(is_inherited);

	moved(ends);
	worker_fork();
	CHECK_EQ(count_descriptors(is_a_named_socket), named);
	CHECK_EQ(count_descriptors(is_inherited), inherited);
}
