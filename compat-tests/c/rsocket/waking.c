/* A thread that sleeps for a connection listens to it itself, and can still be woken by others. */
#include <glob.h>
#include <setjmp.h>

#include "support/mock.h"
#include "support/process.h"

enum { BUSY_TRIPS = 200 };

static long reactor_wake_ups(void)
{
	glob_t threads;
	long count = -1;

	OK(glob("/proc/self/task/*/status", 0, NULL, &threads));
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		FILE *file = fopen(threads.gl_pathv[i], "re");
		char line[256] = "";
		bool is_reactor = file && fgets(line, sizeof(line), file) && !strcmp(line, "Name:\trsocket\n");

		while (is_reactor && fgets(line, sizeof(line), file))
			sscanf(line, "voluntary_ctxt_switches: %ld", &count);
		if (file)
			fclose(file);
	}
	globfree(&threads);
	CHECK(count >= 0);
	return count;
}

static bool reactor_is_quiet(void)
{
	long before = reactor_wake_ups();

	usleep(200 * 1000);
	return reactor_wake_ups() == before;
}

/* The mock's own completions need no thread. */
static void check_first_message_has_no_hop(long (*wait)(int fd), int (*prepare)(int fd))
{
	int listener = open_listener();
	struct mock *mock = mock_client(listener);
	int fd = mock_join(mock, listener);
	struct task *task = task_block(wait, prepare ? prepare(fd) : fd);

	WAIT_UNTIL(reactor_is_quiet());

	long before = reactor_wake_ups();

	mock_send_text(mock, "x");
	CHECK(task_finish(task) > 0);
	CHECK_EQ(reactor_wake_ups(), before);
}

static int with_timeout(int fd)
{
	set_timeout(fd, SO_RCVTIMEO, PATIENCE_MS);
	return fd;
}

static int set_with(int fd)
{
	int set = repoll_create(0);

	OK(repoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN }));
	return set;
}

static int in_a_set(int fd)
{
	set_with(fd);
	return fd;
}

CASE(the_reactor_has_no_part_in_a_receive)
{
	check_first_message_has_no_hop(receive_byte, NULL);
}

CASE(nor_in_one_with_a_timeout)
{
	check_first_message_has_no_hop(receive_byte, with_timeout);
}

CASE(nor_in_one_on_a_member_of_a_set)
{
	check_first_message_has_no_hop(receive_byte, in_a_set);
}

CASE(nor_in_a_poll)
{
	check_first_message_has_no_hop(poll_for_input, NULL);
}

CASE(nor_in_a_wait_on_a_set)
{
	check_first_message_has_no_hop(wait_on_set, set_with);
}

static struct task *block_on_a_dead_peer(void)
{
	int listener = open_listener();
	struct mock *mock = mock_client(listener);
	struct task *reader = task_block(receive_byte, mock_join(mock, listener));

	mock_vanish(mock);
	return reader;
}

CASE(a_shutdown_wakes_a_receive_without_the_peer)
{
	struct task *reader = block_on_a_dead_peer();

	OK(rshutdown(reader->fd, SHUT_RD));
	OK(task_finish(reader));
}

CASE(so_does_a_close)
{
	struct task *reader = block_on_a_dead_peer();

	OK(rclose(reader->fd));
	CHECK_ERRNO(task_finish(reader), EBADF);
}

static long echo(int fd)
{
	for (int i = 0; i < BUSY_TRIPS; i++) {
		CHECK_EQ(receive_byte(fd), 1);
		send_text(fd, "x");
	}
	return 0;
}

static void make_busy(struct pair pair)
{
	struct task *server = task_start(echo, pair.server);

	for (int i = 0; i < BUSY_TRIPS; i++) {
		send_text(pair.client, "x");
		CHECK_EQ(receive_byte(pair.client), 1);
	}
	OK(task_finish(server));
}

CASE(a_set_that_was_left_alone_still_shows_the_kernel_a_busy_member)
{
	struct pair pair = open_pair();
	struct pollfd set = { set_with(pair.server), POLLIN, 0 };

	make_busy(pair);
	for (int i = 0; i < 30; i++) {
		OK(poll(&set, 1, 0));
		send_text(pair.client, "x");
		CHECK_EQ(poll(&set, 1, PATIENCE_MS), 1);
		CHECK_EQ(receive_byte(pair.server), 1);
	}
}

static int interrupted;
static atomic_bool is_in_handler, may_return;
static sigjmp_buf way_out;

static void interrupt(struct task *task, void (*handler)(int))
{
	interrupted = task->fd;
	OK(sigaction(SIGUSR2, &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_RESTART }, NULL));
	OK(pthread_kill(task->thread, SIGUSR2));
}

static void linger(int number)
{
	for (is_in_handler = number; !may_return;)
		poll(NULL, 0, 1);
}

CASE(only_the_handler_that_ran_decides_on_a_restart)
{
	struct pair pair = open_pair();

	OK(sigaction(SIGHUP, &(struct sigaction){ .sa_handler = linger }, NULL));
	make_busy(pair);

	struct task *reader = task_block(receive_byte, pair.server);

	task_restart(reader);
	send_text(pair.client, "x");
	CHECK_EQ(task_finish(reader), 1);
}

CASE(a_reader_in_a_signal_handler_holds_up_no_writer)
{
	struct pair pair = open_pair();
	struct task *reader = task_block(receive_byte, pair.server);

	interrupt(reader, linger);
	WAIT_UNTIL(is_in_handler);

	struct task *writer = task_block(send_span, pair.server);

	CHECK(receives_pattern(pair.client, PATTERN_SPAN));
	CHECK_EQ(task_finish(writer), PATTERN_SPAN);
	send_text(pair.client, "x");
	may_return = true;
	CHECK_EQ(task_finish(reader), 1);
}

static void shut_down(int number)
{
	is_in_handler = number && !rshutdown(interrupted, SHUT_RD);
}

CASE(a_handler_may_shut_down_the_socket_that_it_interrupted)
{
	struct task *reader = task_block(receive_byte, open_pair().server);

	interrupt(reader, shut_down);
	OK(task_finish(reader));
	CHECK(is_in_handler);
}

static void jump_out(int number)
{
	siglongjmp(way_out, number);
}

static long receive_again_after_a_jump(int fd)
{
	if (sigsetjmp(way_out, 1))
		is_in_handler = true;
	return receive_byte(fd);
}

CASE(a_handler_may_jump_out_of_a_receive)
{
	struct pair pair = open_pair();
	struct task *reader = task_block(receive_again_after_a_jump, pair.server);

	interrupt(reader, jump_out);
	WAIT_UNTIL(is_in_handler);
	send_text(pair.client, "x");
	CHECK_EQ(task_finish(reader), 1);
	make_busy(pair);
}

/* A cancellation that took an event without its acknowledgement would keep the CQ for ever. */
CASE(a_cancellation_that_meets_a_message_leaks_nothing)
{
	int listener = open_listener();

	for (int i = 0; i < 20; i++) {
		struct pair pair = pair_of(listener, tcp_socket());
		struct task *reader = task_block(receive_byte, pair.server);

		send_text(pair.client, "x");
		usleep(50 * i);
		pthread_cancel(reader->thread);
		OK(pthread_join(reader->thread, NULL));
		CHECK(!rclose(pair.client) && !rclose(pair.server));
	}
	/* The device has one of its own. */
	WAIT_UNTIL(count_descriptors("infinibandevent") == 1);
}
