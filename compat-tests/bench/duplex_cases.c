/* Both ends stream 64 KiB blocks at once. The figure is the time for one block each way. */
#include <pthread.h>

#include "case.h"
#include "measure.h"
#include "peer.h"
#include "sockets.h"

enum { BLOCK = 65536, BLOCKS_IN_BATCH = 8, BATCH_BYTES = BLOCK * BLOCKS_IN_BATCH };

static const char outgoing[BLOCK] = { 1 };
static _Thread_local char incoming[BLOCK];
static _Thread_local int connection;
static void (*exchange_batch)(void);

static void *send_batch(void *fd)
{
	for (int i = 0; i < BLOCKS_IN_BATCH; i++)
		send_all(*(int *)fd, outgoing, BLOCK);
	return NULL;
}

static void exchange_on_two_threads(void)
{
	pthread_t sender;

	CHECK_EQ(pthread_create(&sender, NULL, send_batch, &connection), 0);
	for (int i = 0; i < BLOCKS_IN_BATCH; i++)
		receive_all(connection, incoming, BLOCK);
	CHECK_EQ(pthread_join(sender, NULL), 0);
}

static size_t next_block(size_t left)
{
	return left < BLOCK ? left : BLOCK;
}

static size_t moved(ssize_t result)
{
	CHECK(result > 0 || (result < 0 && errno == EAGAIN));
	return result > 0 ? result : 0;
}

static void exchange_by_polling(void)
{
	size_t unsent = BATCH_BYTES, unread = BATCH_BYTES;

	while (unsent || unread) {
		struct pollfd wait = { connection, (unsent ? POLLOUT : 0) | (unread ? POLLIN : 0), 0 };

		CHECK(calls.poll(&wait, 1, -1) >= 0);
		if (unsent && wait.revents & ~POLLIN)
			unsent -= moved(calls.send(connection, outgoing, next_block(unsent), MSG_DONTWAIT));
		if (unread && wait.revents & ~POLLOUT)
			unread -= moved(calls.recv(connection, incoming, next_block(unread), MSG_DONTWAIT));
	}
}

static void serve(void)
{
	int listener = listen_on(0, DEFAULT_BUFFERS);

	peer_meet();
	connection = accept_from(listener);
	for (int i = 0; i < BATCHES; i++)
		exchange_batch();
}

static void report_exchange(void (*exchange)(void))
{
	exchange_batch = exchange;
	choose_sockets();
	peer_start(serve);
	peer_meet();
	connection = connect_to(0, DEFAULT_BUFFERS);
	report("us", measure(exchange, 1).elapsed_us / BLOCKS_IN_BATCH);
	peer_finish();
}

CASE(duplex_threads)
{
	report_exchange(exchange_on_two_threads);
}

CASE(duplex_polled)
{
	report_exchange(exchange_by_polling);
}
