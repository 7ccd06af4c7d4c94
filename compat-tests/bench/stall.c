/* How much connects, with control verbs as slow as an adapter's, delay a connection that is up. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "case.h"
#include "measure.h"
#include "peer.h"
#include "slow_verbs.h"
#include "sockets.h"

enum { VERB_US = 5000, CONNECTS = 100, PAUSE_US = 15000, ECHO_PORT = 0, BURST_PORT = 1 };

static atomic_int unconnected = CONNECTS;

static void slow_call(void)
{
	usleep(VERB_US);
}

static void *accept_all(void *listener)
{
	for (int i = 0; i < CONNECTS; i++)
		accept_from(*(int *)listener);
	return NULL;
}

static void serve(void)
{
	int listener = listen_on(ECHO_PORT, DEFAULT_BUFFERS), other = listen_on(BURST_PORT, DEFAULT_BUFFERS);
	pthread_t acceptor;
	char goes_on = 1;

	peer_meet();

	int fd = accept_from(listener);

	CHECK_EQ(pthread_create(&acceptor, NULL, accept_all, &other), 0);
	while (goes_on) {
		receive_all(fd, &goes_on, 1);
		send_all(fd, &goes_on, 1);
	}
	CHECK_EQ(pthread_join(acceptor, NULL), 0);
}

static void *connect_once(void *unused)
{
	connect_to(BURST_PORT, DEFAULT_BUFFERS);
	unconnected--;
	return unused;
}

CASE(worst_round_trip)
{
	pthread_t threads[CONNECTS];
	double worst = 0;

	choose_sockets();
	peer_start(serve);
	peer_meet();

	int fd = connect_to(ECHO_PORT, DEFAULT_BUFFERS);

	send_all(fd, "\1", 1);
	receive_all(fd, &(char){ 0 }, 1);
	for (int i = 0; i < CONNECTS; i++)
		CHECK_EQ(pthread_create(&threads[i], NULL, connect_once, NULL), 0);
	/* The pause keeps the connection from being polled as a busy one. */
	for (char goes_on = 1; goes_on; usleep(PAUSE_US)) {
		double began = read_us(CLOCK_MONOTONIC);

		expect_progress();
		goes_on = unconnected > 0;
		send_all(fd, &goes_on, 1);
		receive_all(fd, &goes_on, 1);

		double took = read_us(CLOCK_MONOTONIC) - began;

		worst = took > worst ? took : worst;
	}
	report("ms", worst / 1000);
	peer_finish();
}
