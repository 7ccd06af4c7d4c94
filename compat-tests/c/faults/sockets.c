/* rsockets under cancellation, fork and shortage. */
#include <sys/resource.h>

#include "child.h"
#include "container.h"
#include "said.h"
#include "sockets.h"
#include "support/thread.h"
#include "support/trials.h"
#include "support/usage.h"

static struct pair held = { -1, -1, -1 };

static void close_pair(struct pair *pair)
{
	int all[] = { pair->client, pair->server, pair->listener };

	for (int i = 0; i < COUNT(all); i++)
		if (all[i] >= 0)
			OK(rclose(all[i]));
	*pair = (struct pair){ -1, -1, -1 };
}

static void release(void)
{
	close_pair(&held);
}

static bool passing_fails(int from, int to)
{
	struct pollfd readable = { .fd = to, .events = POLLIN };
	char byte = 0;
	ssize_t length;

	if (rsend(from, "x", 1, MSG_NOSIGNAL) != 1 || rpoll(&readable, 1, PATIENCE_MS) < 0)
		return true;
	length = rrecv(to, &byte, 1, MSG_DONTWAIT);
	if (!length)
		errno = ECONNRESET;
	return length != 1 || byte != 'x';
}

static bool stream_fails(struct pair *pair)
{
	union address server = server_address(AF_INET);

	return (pair->listener = rsocket(AF_INET, SOCK_STREAM, 0)) < 0 ||
	       bind_to(pair->listener, server) || rlisten(pair->listener, 1) ||
	       (pair->client = rsocket(AF_INET, SOCK_STREAM, 0)) < 0 ||
	       connect_to(pair->client, local_name(pair->listener)) ||
	       (pair->server = raccept(pair->listener, NULL, NULL)) < 0 ||
	       passing_fails(pair->client, pair->server) || passing_fails(pair->server, pair->client);
}

static bool stream_runs_short(void)
{
	bool failed = stream_fails(&held);

	/* The end that ran short was the other one. */
	if (errno == ECONNREFUSED || errno == ECONNRESET || errno == EPIPE)
		errno = trial_shortage;
	return failed;
}

CASE(out_of_memory)
{
	lack_at_each_step(ENOMEM, stream_runs_short, release);
}

CASE(out_of_descriptors)
{
	lack_at_each_step(EMFILE, stream_runs_short, release);
}

CASE(out_of_locked_memory)
{
	struct rlimit limit = { .rlim_max = 8 << 20 };

	said_start("warn");
	OK(setrlimit(RLIMIT_MEMLOCK, &limit));
	container_enter();
	trial_shortage = ENOMEM;
	for (;; limit.rlim_cur += 48 << 10) {
		OK(setrlimit(RLIMIT_MEMLOCK, &limit));
		if (!stream_runs_short())
			break;
		CHECK_EQ(errno, ENOMEM);
		release();
	}
	CHECK_TEXT(said_text(), "more bytes of locked memory, and the limit is 49152");
}

static void receive(void *pair)
{
	char byte;

	FAIL("rrecv returned %zd", rrecv(((struct pair *)pair)->server, &byte, 1, 0));
}

static void send_for_ever(void *pair)
{
	for (;;)
		send_pattern(((struct pair *)pair)->server, PATTERN_SPAN);
}

static void accept_one(void *pair)
{
	FAIL("raccept returned %d", raccept(((struct pair *)pair)->listener, NULL, NULL));
}

static void poll_both(void *argument)
{
	struct pair *pair = argument;
	struct pollfd both[] = { { pair->listener, POLLIN, 0 }, { pair->server, POLLIN, 0 } };

	FAIL("rpoll returned %d", rpoll(both, 2, -1));
}

static void select_one(void *argument)
{
	struct pair *pair = argument;
	fd_set readable;

	FD_ZERO(&readable);
	FD_SET(pair->server, &readable);
	FAIL("rselect returned %d", rselect(pair->server + 1, &readable, NULL, NULL, NULL));
}

static int set;

static void wait_on_set(void *unused)
{
	struct epoll_event event;

	(void)unused;
	FAIL("repoll_wait returned %d", repoll_wait(set, &event, 1, -1));
}

static void cancel_every_sleep(void)
{
	void (*const calls[])(void *) = { receive, accept_one, poll_both, select_one, wait_on_set,
					  send_for_ever };

	CHECK(!stream_fails(&held));
	set = repoll_create(0);
	OK(repoll_ctl(set, EPOLL_CTL_ADD, held.server, &(struct epoll_event){ .events = EPOLLIN }));
	for (int i = 0; i < COUNT(calls); i++) {
		thread_cancel_asleep(calls[i], &held, ANY_CALL);
		CHECK(!passing_fails(held.client, held.server));
	}
	OK(rclose(set));
	release();
}

static void leak_nothing(void (*round)(void))
{
	round();

	struct usage before = usage_at_rest();

	for (int i = 0; i < 3; i++)
		round();
	usage_await(before);
}

CASE(cancelled_in_each_sleep)
{
	leak_nothing(cancel_every_sleep);
}

static void connect_until_cancelled(void *unused)
{
	(void)unused;
	for (;;) {
		CHECK(!stream_fails(&held));
		/* Whether a cancelled close has closed is unknown, as with the kernel's. */
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
		release();
		pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
		pthread_testcancel();
	}
}

static void cancel_at_many_moments(void)
{
	struct thread thread;

	cancel_every_sleep();
	for (int delay_ms = 0; delay_ms < 60; delay_ms += 4) {
		thread_start(&thread, connect_until_cancelled, NULL);
		usleep(delay_ms * 1000);
		pthread_cancel(thread.handle);
		CHECK(thread_join(&thread));
		release();
	}
}

CASE(cancelled_at_any_moment)
{
	leak_nothing(cancel_at_many_moments);
}

static atomic_bool forks_are_over;

static void connect_to_itself(void)
{
	struct pair pair;

	CHECK(!stream_fails(&pair));
	close_pair(&pair);
}

static void keep_connecting(void *unused)
{
	(void)unused;
	while (!forks_are_over)
		connect_to_itself();
}

static void keep_talking(void *unused)
{
	(void)unused;
	while (!forks_are_over)
		CHECK(talks(held.client, held.server));
}

/* As a server's child does, it closes what it has inherited. */
static void start_afresh_and_exit(void)
{
	release();
	connect_to_itself();
	exit(0);
}

CASE(fork_while_threads_are_inside)
{
	struct thread connecting, talking;

	CHECK(!stream_fails(&held));
	thread_start(&connecting, keep_connecting, NULL);
	thread_start(&talking, keep_talking, NULL);
	for (int i = 0; i < 10; i++)
		CHECK(child_succeeds(start_afresh_and_exit));
	forks_are_over = true;
	thread_join(&connecting);
	thread_join(&talking);
	CHECK(talks(held.client, held.server));
}
