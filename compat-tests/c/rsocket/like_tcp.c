/*
 * The same random calls on a TCP connection and on an rsocket one, with every result compared.
 * COMPAT_SEED chooses other sequences, and COMPAT_SEQUENCES how many.
 */
#include <sched.h>
#include <sys/ioctl.h>

#include "tasks.h"

enum { SEQUENCES = 60, STEPS = 14, LARGEST = 700, CLOSED = -1, HAS_PEER = 1 << 16 };

static const struct socket_calls kernel_calls = {
#define KERNEL_CALL(name) .name = name,
	SOCKET_CALLS(KERNEL_CALL)
};

struct connection {
	const struct socket_calls *calls;
	int listener, ends[2];
};

enum call { SEND, RECEIVE, PEEK, SHUTDOWN, TAKE_ERROR, CLOSE, ABORT };
static const char *const call_names[] = { "send", "recv", "peek", "shutdown", "SO_ERROR", "close", "abort" };

struct step {
	enum call call;
	int end, argument;
};

struct outcome {
	long result;
	int error;
	char bytes[LARGEST];
};

/* What can be seen of both ends without changing either. */
struct view {
	int events[2], unread[2];
};

static char history[STEPS * 80];
static int marker;

static struct step random_step(unsigned *seed)
{
	static const enum call calls[] = { SEND, SEND, SEND, SEND, SEND, RECEIVE, RECEIVE, RECEIVE, RECEIVE,
					   PEEK, SHUTDOWN, SHUTDOWN, SHUTDOWN, TAKE_ERROR, CLOSE, ABORT };
	struct step step = { calls[rand_r(seed) % COUNT(calls)], rand_r(seed) % 2, rand_r(seed) };

	step.argument %= step.call == SHUTDOWN ? 3 : rand_r(seed) % 8 ? LARGEST : 1;
	return step;
}

static struct outcome perform(struct connection *it, struct step step, size_t position)
{
	const struct socket_calls *calls = it->calls;
	struct outcome outcome = { 0 };
	int fd = it->ends[step.end], error = 0;

	switch (step.call) {
	case SEND:
		outcome.result = calls->send(fd, pattern(position), step.argument, MSG_NOSIGNAL);
		break;
	case RECEIVE:
	case PEEK:
		outcome.result = calls->recv(fd, outcome.bytes, step.argument,
					     MSG_DONTWAIT | (step.call == PEEK ? MSG_PEEK : 0));
		break;
	case SHUTDOWN:
		outcome.result = calls->shutdown(fd, step.argument);
		break;
	case TAKE_ERROR:
		OK(calls->getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) }));
		outcome.result = error;
		break;
	case ABORT:
	case CLOSE:
		OK(calls->setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ step.call == ABORT, 0 },
				     sizeof(struct linger)));
		outcome.result = calls->close(fd);
		it->ends[step.end] = CLOSED;
	}
	outcome.error = outcome.result < 0 ? errno : 0;
	return outcome;
}

/* With HAS_PEER, which shows an end that no poll event does. */
static int events_of(const struct connection *it, int end)
{
	struct pollfd entry = { it->ends[end], POLL_ALL, 0 };
	union address name;

	CHECK(it->calls->poll(&entry, 1, 0) >= 0);
	if (it->calls->getpeername(entry.fd, &name.any, &(socklen_t){ sizeof(name) }))
		return entry.revents;
	return entry.revents | HAS_PEER;
}

/* A UDP socket that sends to itself. Loopback has a queue for each CPU, so the thread keeps to one. */
static int open_marker(void)
{
	union address address = server_address(AF_INET);
	socklen_t size = size_of(address);
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	OK(sched_setaffinity(0, sizeof(cpus), &cpus));
	CHECK(!bind(fd, &address.any, size) && !getsockname(fd, &address.any, &size));
	OK(connect(fd, &address.any, size));
	return fd;
}

/* A busy kernel delivers loopback's packets after the call. Waits for them, and for their answers. */
static void await_loopback(void)
{
	char byte = 0;

	for (int i = 0; i < 2; i++)
		CHECK(send(marker, &byte, 1, 0) == 1 && recv(marker, &byte, 1, 0) == 1);
}

static struct view view_of_tcp(const struct connection *tcp)
{
	struct view view = { 0 };

	for (int end = 0; end < 2; end++)
		if (tcp->ends[end] != CLOSED) {
			view.events[end] = events_of(tcp, end);
			OK(ioctl(tcp->ends[end], FIONREAD, &view.unread[end]));
		}
	return view;
}

/* A peek that found nothing would take an error, so the count is asked only where TCP has data. */
static bool shows(const struct connection *rdma, struct view wanted)
{
	for (int end = 0; end < 2; end++) {
		int fd = rdma->ends[end];

		if (fd == CLOSED)
			continue;
		if (events_of(rdma, end) != wanted.events[end])
			return false;
		if (wanted.unread[end] &&
		    rrecv(fd, NULL, STEPS * LARGEST, MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT) != wanted.unread[end])
			return false;
	}
	return true;
}

static void connect_ends(struct connection *it)
{
	union address address;
	socklen_t size = sizeof(address);

	OK(it->calls->getsockname(it->listener, &address.any, &size));
	it->ends[0] = it->calls->socket(AF_INET, SOCK_STREAM, 0);
	OK(it->calls->connect(it->ends[0], &address.any, size));
	it->ends[1] = it->calls->accept(it->listener, NULL, NULL);
	for (int end = 0; end < 2; end++) {
		OK(it->calls->setsockopt(it->ends[end], IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)));
		/* Otherwise its TIME_WAIT would keep the port from a later case on Soft-iWARP. */
		if (it->calls == &kernel_calls)
			OK(setsockopt(it->ends[end], SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)));
	}
}

static void compare_step(struct connection *tcp, struct connection *rdma, struct step step, int position)
{
	struct outcome wanted = perform(tcp, step, position), got = perform(rdma, step, position);

	sprintf(history + strlen(history), "\n  end %d: %s %d = %ld, errno %d", step.end,
		call_names[step.call], step.argument, wanted.result, wanted.error);
	if (got.result != wanted.result || got.error != wanted.error ||
	    memcmp(got.bytes, wanted.bytes, LARGEST))
		FAIL("%s\nbut the rsocket gave %ld, errno %d", history, got.result, got.error);

	await_loopback();

	long give_up = now_ms() + PATIENCE_MS;

	while (!shows(rdma, view_of_tcp(tcp)))
		if (usleep(500) || now_ms() > give_up)
			FAIL("%s\nTCP then has events %#x and %#x, and the rsockets %#x and %#x", history,
			     events_of(tcp, 0), events_of(tcp, 1), events_of(rdma, 0), events_of(rdma, 1));
}

static unsigned number_from(const char *name, unsigned usual)
{
	return getenv(name) ? strtoul(getenv(name), NULL, 0) : usual;
}

CASE(random_calls_have_the_same_results)
{
	union address address = server_address(AF_INET);
	struct connection tcp = { &kernel_calls, socket(AF_INET, SOCK_STREAM, 0), { 0 } };
	struct connection rdma = { &net, open_listener(), { 0 } };
	unsigned first = number_from("COMPAT_SEED", 1);

	CHECK(!bind(tcp.listener, &address.any, size_of(address)) && !listen(tcp.listener, 1));
	marker = open_marker();
	for (unsigned i = 0; i < number_from("COMPAT_SEQUENCES", SEQUENCES); i++) {
		unsigned seed = first + i;

		sprintf(history, "with seed %u:", seed);
		connect_ends(&tcp);
		connect_ends(&rdma);
		for (int position = 0; position < STEPS; position++) {
			struct step step = random_step(&seed);

			if (tcp.ends[step.end] != CLOSED)
				compare_step(&tcp, &rdma, step, position);
		}
		for (int end = 0; end < 2; end++)
			if (tcp.ends[end] != CLOSED)
				compare_step(&tcp, &rdma, (struct step){ CLOSE, end, 0 }, 0);
	}
}
