/* What it costs to open, hold and close a socket's connection. */
#include <pthread.h>

#include "case.h"
#include "measure.h"
#include "peer.h"
#include "sockets.h"
#include "workers.h"

enum { CONNECTIONS_IN_BATCH = 4, IDLE_CONNECTIONS = 20, SHORT_IN_BATCH = 50, MESSAGE = 64 };

static int listeners[MAX_WORKERS], held;

static void *accept_and_close(void *listener)
{
	char byte = 0;

	for (int i = 0; i < BATCHES * CONNECTIONS_IN_BATCH; i++) {
		int fd = accept_from(*(int *)listener);

		CHECK(calls.recv(fd, &byte, 1, 0) <= 0);
		CHECK_EQ(calls.close(fd), 0);
	}
	return NULL;
}

static void serve_connections(void)
{
	pthread_t threads[MAX_WORKERS];
	int count = worker_count();

	for (int i = 0; i < count; i++)
		listeners[i] = listen_on(i, DEFAULT_BUFFERS);
	peer_meet();
	for (int i = 1; i < count; i++)
		CHECK_EQ(pthread_create(&threads[i], NULL, accept_and_close, &listeners[i]), 0);
	accept_and_close(&listeners[0]);
	for (int i = 1; i < count; i++)
		CHECK_EQ(pthread_join(threads[i], NULL), 0);
}

static void connect_and_close(int worker)
{
	CHECK_EQ(calls.close(connect_to(worker, DEFAULT_BUFFERS)), 0);
}

CASE(socket_connections)
{
	choose_sockets();
	peer_start(serve_connections);
	peer_meet();
	report_rate(connect_and_close, CONNECTIONS_IN_BATCH);
	peer_finish();
}

static void answer_and_close(void)
{
	int listener = listen_on(0, DEFAULT_BUFFERS);
	char message[MESSAGE] = "";

	peer_meet();
	for (int i = 0; i < BATCHES * SHORT_IN_BATCH; i++) {
		int fd = accept_from(listener);

		receive_all(fd, message, MESSAGE);
		send_all(fd, message, MESSAGE);
		CHECK(calls.recv(fd, message, 1, 0) <= 0);
		CHECK_EQ(calls.close(fd), 0);
	}
}

static void ask_and_close(void)
{
	char message[MESSAGE] = "";
	int fd = connect_to(0, DEFAULT_BUFFERS);

	send_all(fd, message, MESSAGE);
	receive_all(fd, message, MESSAGE);
	CHECK_EQ(calls.close(fd), 0);
}

CASE(short_connections)
{
	choose_sockets();
	peer_start(answer_and_close);
	peer_meet();
	report("us", measure(ask_and_close, SHORT_IN_BATCH).elapsed_us);
	peer_finish();
}

static void hold_connections(void)
{
	int listener = listen_on(0, DEFAULT_BUFFERS);

	peer_meet();
	for (int i = 0; i <= held; i++) {
		char byte = 0;
		int fd = accept_from(listener);

		receive_all(fd, &byte, 1);
		send_all(fd, &byte, 1);
	}
}

/* A byte each way, so that nothing is left for the first use to allocate. */
static void open_and_use(void)
{
	char byte = 0;
	int fd = connect_to(0, DEFAULT_BUFFERS);

	send_all(fd, &byte, 1);
	receive_all(fd, &byte, 1);
}

static void report_held(int connections)
{
	held = connections;
	choose_sockets();
	peer_start(hold_connections);
	peer_meet();
	open_and_use();

	double resident = resident_kb(), pinned = pinned_kb();

	report("us", measure(open_and_use, held / BATCHES).elapsed_us);
	report("kb", (resident_kb() - resident) / (2 * held));
	report("pinned_kb", (pinned_kb() - pinned) / (2 * held));
	peer_finish();
}

CASE(idle_memory)
{
	report_held(IDLE_CONNECTIONS);
}

/* $SIZE sockets with default options, half of them in each process. */
CASE(held_sockets)
{
	CHECK_EQ(size_wanted() % (2 * BATCHES), 0);
	report_held(size_wanted() / 2);
}
