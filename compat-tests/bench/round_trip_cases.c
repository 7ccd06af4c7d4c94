/* A 64-byte message and its echo. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "case.h"
#include "measure.h"
#include "peer.h"
#include "sockets.h"

enum { MESSAGE = 64, BUSY_PORT = 0, IDLE_PORT = 1 };

enum { PAUSE_US = 50000, TRIPS_WITH_PAUSES = 4 };

static int in_set, polled, forked, idle_count, pauses;
static double trips_us;
static _Thread_local int busy, poll_set;
static _Thread_local int *idle, idle_opened, idle_added;

/* The order of wake-ups changes every few milliseconds, so a batch must be longer than that. */
static int trips_in_batch(void)
{
	return pauses ? TRIPS_WITH_PAUSES : idle_count ? 20 : 300;
}

static void watch(int fd)
{
	struct epoll_event event = { .events = EPOLLIN, .data.fd = fd };

	CHECK_EQ(calls.epoll_ctl(poll_set, EPOLL_CTL_ADD, fd, &event), 0);
}

static void watch_busy(void)
{
	if (in_set) {
		CHECK((poll_set = calls.epoll_create(0)) >= 0);
		watch(busy);
	}
}

static void receive_message(char *message)
{
	struct epoll_event event;
	int ready = 0;

	while (polled && !ready) {
		CHECK((ready = calls.epoll_wait(poll_set, &event, 1, -1)) >= 0);
		CHECK(!ready || event.data.fd == busy);
	}
	receive_all(busy, message, MESSAGE);
}

/* With $ON_RDMA, trips go on until a preload has moved the connection. A zero ends them. */
static void echo_until_on_rdma(void)
{
	char message[MESSAGE] = "";

	do {
		receive_message(message);
		send_all(busy, message, MESSAGE);
	} while (message[0]);
}

static void trip_until_on_rdma(void)
{
	char message[MESSAGE] = { 1 };

	expect_progress();
	for (int is_last = 0; !is_last;) {
		uint64_t before = bytes_over_tcp(busy);

		is_last = !message[0];
		send_all(busy, message, MESSAGE);
		receive_message(message);
		message[0] = bytes_over_tcp(busy) != before;
	}
}

/* Returns in a child, to which the parent leaves the connection. */
static void fork_worker(void)
{
	int status = 0;
	pid_t worker = fork();

	CHECK(worker >= 0);
	if (!worker)
		return;
	CHECK_EQ(calls.close(busy), 0);
	CHECK_EQ(waitpid(worker, &status, 0), worker);
	exit(status ? EXIT_FAILURE : EXIT_SUCCESS);
}

static void echo(void)
{
	int listener = listen_on(BUSY_PORT, DEFAULT_BUFFERS);
	int idle_listener = listen_on(IDLE_PORT, SMALL_BUFFERS);
	char message[MESSAGE] = "";

	peer_meet();
	busy = accept_from(listener);
	if (forked)
		fork_worker();
	watch_busy();
	for (int i = 0; i < idle_count; i++)
		watch(accept_from(idle_listener));
	peer_meet();
	if (getenv("ON_RDMA"))
		echo_until_on_rdma();
	for (int i = 0; i < BATCHES * trips_in_batch(); i++) {
		receive_message(message);
		send_all(busy, message, MESSAGE);
	}
}

static void open_idle(void)
{
	idle[idle_opened++] = connect_to(IDLE_PORT, SMALL_BUFFERS);
}

static void watch_idle(void)
{
	watch(idle[idle_added++]);
}

static void trip(void)
{
	static char serial;
	char sent[MESSAGE], echoed[MESSAGE] = "";

	memset(sent, ++serial, MESSAGE);
	send_all(busy, sent, MESSAGE);
	receive_message(echoed);
	CHECK(!memcmp(sent, echoed, MESSAGE));
}

static void pause_and_trip(void)
{
	CHECK_EQ(usleep(PAUSE_US), 0);

	double start = read_us(CLOCK_MONOTONIC);

	trip();
	trips_us += read_us(CLOCK_MONOTONIC) - start;
}

static void report_trips(void)
{
	choose_sockets();
	if (in_set && !calls.epoll_create)
		case_skip("the library has no repoll");
	peer_start(echo);
	peer_meet();
	busy = connect_to(BUSY_PORT, DEFAULT_BUFFERS);
	if (idle_count) {
		CHECK((idle = calloc(idle_count, sizeof(*idle))));
		report("connect_us", measure(open_idle, idle_count / BATCHES).elapsed_us);
	}
	watch_busy();
	if (idle_count)
		report("add_us", measure(watch_idle, idle_count / BATCHES).elapsed_us);
	peer_meet();
	if (getenv("ON_RDMA"))
		trip_until_on_rdma();

	uint64_t before = getenv("ON_RDMA") ? bytes_over_tcp(busy) : 0;
	struct cost cost = measure(pauses ? pause_and_trip : trip, trips_in_batch());

	if (getenv("ON_RDMA"))
		CHECK_EQ(bytes_over_tcp(busy), before);
	report("us", pauses ? trips_us / (BATCHES * TRIPS_WITH_PAUSES) : cost.elapsed_us);
	report("cpu_us", cost.cpu_us);
	peer_finish();
}

CASE(blocking_round_trip)
{
	report_trips();
}

/* Each end's socket is also in a poll set, in which nobody waits. */
CASE(round_trip_in_a_set)
{
	in_set = 1;
	report_trips();
}

/* The figure is the mean of all trips, the first included, without the pauses. */
CASE(round_trip_with_pauses)
{
	pauses = 1;
	report_trips();
}

/* For libc's sockets only: a child cannot use an rsocket. */
CASE(forked_round_trip)
{
	forked = 1;
	report_trips();
}

/* Each end waits in a poll set, which also holds its ends of $SIZE idle connections. */
CASE(polled_round_trip)
{
	in_set = polled = 1;
	idle_count = size_wanted();
	CHECK_EQ(idle_count % BATCHES, 0);
	report_trips();
}
