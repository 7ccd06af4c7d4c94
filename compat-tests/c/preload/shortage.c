/* Running short of locked memory, descriptors or threads only means TCP. */
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "support/transport.h"

static void limit(int resource, rlim_t value)
{
	OK(setrlimit(resource, &(struct rlimit){ value, value }));
}

static void limit_locked_memory(struct endpoint *, size_t bytes)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct none[2] = { 0 };

	limit(RLIMIT_MEMLOCK, bytes);
	/* Root is exempt. */
	OK(syscall(SYS_capset, &header, none));
}

static void take_all_descriptors_but(struct endpoint *, size_t spare)
{
	enum { LIMIT = 256 };

	limit(RLIMIT_NOFILE, LIMIT);
	while (dup(STDERR_FILENO) >= 0)
		;
	CHECK_EQ(errno, EMFILE);
	for (int fd = LIMIT - 1; spare; fd--)
		spare -= !close(fd);
}

static void *do_nothing(void *nothing)
{
	return nothing;
}

static void forbid_threads(struct endpoint *, size_t)
{
	pthread_t thread;

	OK(setuid(NOBODY));
	limit(RLIMIT_NPROC, 0);
	CHECK_EQ(pthread_create(&thread, NULL, do_nothing, NULL), EAGAIN);
}

/* The shortage is there before the process's first socket. */
static void check_each_end_stays_on_tcp(step *deprive)
{
	struct worker *rich = worker_fork();
	struct endpoint *poor = endpoint_of(-1);

	poor->user = worker_fork();
	run(poor, deprive, 0);
	check_stays_on_tcp(connection_between(poor->user, rich), 2 * MOVE_MS);
	check_stays_on_tcp(connection_between(rich, poor->user), MOVE_MS);
}

CASE(of_locked_memory)
{
	check_each_end_stays_on_tcp(limit_locked_memory);
}

CASE(of_threads)
{
	need_root();
	check_each_end_stays_on_tcp(forbid_threads);
}

CASE(of_threads_once_the_connection_is_on_rdma)
{
	need_root();

	struct connection ends = moved(open_workers_connection());

	fill_both_ways(ends);
	run(ends.client, forbid_threads, 0);
	drain_both_ways(ends);
	round_trips(ends, 200);
	run(ends.client, close_endpoint, 0);
	run(ends.server, get_until_end, 0);
}

static void forbid_threads_and_go_on(struct endpoint *end, size_t)
{
	forbid_threads(end, 0);
	sleep(1);
}

CASE(a_server_that_forbids_itself_to_fork_still_moves)
{
	need_root();
	case_setting("COMPAT_DISPOSABLE");

	struct connection ends = open_connection();

	run(ends.server, forbid_threads_and_go_on, 0);
	moved(ends);
}

CASE(of_descriptors)
{
	struct worker *rich = worker_fork();

	for (int is_client = 0; is_client < 2; is_client++) {
		struct worker *poor = worker_fork();
		struct connection ends = connection_between(is_client ? poor : rich, is_client ? rich : poor);

		run(is_client ? ends.client : ends.server, take_all_descriptors_but, 0);
		check_stays_on_tcp(ends, MOVE_MS);
	}
}

CASE(of_descriptors_at_each_step_of_the_move)
{
	struct worker *server = worker_fork();

	for (int spare = 1; spare <= 10; spare++) {
		struct connection ends = connection_between(worker_fork(), server);

		run(ends.client, take_all_descriptors_but, spare);
		for (long until = now_ms() + MOVE_MS; now_ms() < until; usleep(5000))
			round_trips(ends, 20);
		run(ends.client, put, 5000);
		run(ends.client, close_endpoint, 0);
		run(ends.server, get_until_end, 0);
		OK(in_flight(ends.client, ends.server));
	}
}

static void turn_to_stdio(struct endpoint *end, size_t)
{
	CHECK(fdopen(end->fd, "r+"));
}

CASE(of_descriptors_at_the_return)
{
	struct connection ends = moved(open_workers_connection());

	run(ends.client, take_all_descriptors_but, 0);
	run(ends.server, take_all_descriptors_but, 0);
	fill_both_ways(ends);
	run(ends.client, turn_to_stdio, 0);
	run(ends.client, get_unseen, in_flight(ends.server, ends.client));
	drain_both_ways(ends);
}

enum { USUAL_LIMIT = 1024, FEW = 12, BUSY = 16 };

static void accept_and_echo(int listener)
{
	int set = set_of(listener, EPOLLIN);
	struct epoll_event event;
	char bytes[MESSAGE];

	while (epoll_wait(set, &event, 1, -1) == 1) {
		int fd = event.data.fd;
		ssize_t got;

		if (fd == listener)
			add_member(set, accept(listener, NULL, NULL), EPOLLIN);
		else if ((got = read(fd, bytes, sizeof(bytes))) > 0)
			CHECK_EQ(write(fd, bytes, got), got);
		else
			return;
	}
}

static void raise_descriptor_limit(void)
{
	struct rlimit allowed;

	OK(getrlimit(RLIMIT_NOFILE, &allowed));
	limit(RLIMIT_NOFILE, allowed.rlim_max);
}

CASE(the_usual_limit_holds_as_many_connections_under_the_usual_numbers)
{
	static struct connection all[USUAL_LIMIT];

	closefrom(STDERR_FILENO + 1);

	int listener = open_listener(), count = 0, fd;
	union address address = local_name(listener);

	OK(listen(listener, USUAL_LIMIT));
	IN_CHILD(raise_descriptor_limit(); accept_and_echo(listener));
	limit(RLIMIT_NOFILE, USUAL_LIMIT);
	for (; (fd = socket(AF_INET, SOCK_STREAM, 0)) >= 0; count++) {
		/* Each is the lowest free number, but for the last few. */
		CHECK(fd == listener + 1 + count || fd > USUAL_LIMIT - 4 * BUSY);
		OK(connect_to(fd, address));
		all[count].client = endpoint_of(fd);
		if (count < BUSY)
			moved(all[count]);
	}
	CHECK_EQ(errno, EMFILE);
	if (listener + 1 + count < USUAL_LIMIT - FEW)
		FAIL("only %d connections fit", count);
	for (int i = 0; i < count; i += i < BUSY ? 1 : 50)
		round_trips(all[i], 1);
}
