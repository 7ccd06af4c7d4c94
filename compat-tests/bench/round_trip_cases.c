/* A 64-byte message and its echo. */
#include <stdlib.h>
#include <string.h>

#include "case.h"
#include "measure.h"
#include "peer.h"
#include "sockets.h"

enum { MESSAGE = 64, BUSY_PORT = 0, IDLE_PORT = 1 };

static int polled, idle_count;
static _Thread_local int busy, poll_set;
static _Thread_local int *idle, idle_opened, idle_added;

/* The order of wake-ups changes every few milliseconds, so a batch must be longer than that. */
static int trips_in_batch(void)
{
	return idle_count ? 20 : 300;
}

static void watch(int fd)
{
	struct epoll_event event = { .events = EPOLLIN, .data.fd = fd };

	CHECK_EQ(calls.epoll_ctl(poll_set, EPOLL_CTL_ADD, fd, &event), 0);
}

static void watch_busy(void)
{
	if (polled) {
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

static void echo(void)
{
	int listener = listen_on(BUSY_PORT, DEFAULT_BUFFERS);
	int idle_listener = listen_on(IDLE_PORT, SMALL_BUFFERS);
	char message[MESSAGE] = "";

	peer_meet();
	busy = accept_from(listener);
	watch_busy();
	for (int i = 0; i < idle_count; i++)
		watch(accept_from(idle_listener));
	peer_meet();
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

static void report_trips(void)
{
	choose_sockets();
	if (polled && !calls.epoll_create)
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

	struct cost cost = measure(trip, trips_in_batch());

	report("us", cost.elapsed_us);
	report("cpu_us", cost.cpu_us);
	peer_finish();
}

CASE(blocking_round_trip)
{
	report_trips();
}

/* Each end waits in a poll set, which also holds its ends of $SIZE idle connections. */
CASE(polled_round_trip)
{
	polled = 1;
	idle_count = size_wanted();
	CHECK_EQ(idle_count % BATCHES, 0);
	report_trips();
}
