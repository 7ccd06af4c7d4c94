#include <pthread.h>
#include <time.h>

#include "sockets.h"

/* As in socket_calls.c. */
#pragma weak rsocket

/* A prime, so that no buffer's size is a multiple of it. */
enum { PATTERN_PERIOD = 65521, CHUNK = 1 << 16 };

static char pattern_bytes[PATTERN_PERIOD + PATTERN_SPAN];

long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int poll_one(int fd, short events, int ms)
{
	struct pollfd entry = { .fd = fd, .events = events, .revents = -1 };
	int count = net.poll(&entry, 1, ms);

	CHECK_EQ(count, entry.revents != 0);
	return entry.revents;
}

bool becomes(int fd, short events)
{
	long give_up = now_ms() + PATIENCE_MS;

	/* A poll that sleeps to its limit has missed a wake-up, whatever it then reports. */
	while ((poll_one(fd, events, PATIENCE_MS) & events) != events && now_ms() < give_up)
		usleep(1000);
	return now_ms() < give_up;
}

bool stays_unreadable(int fd)
{
	return !poll_one(fd, POLLIN, QUIET_MS);
}

static void make_pattern(void)
{
	uint32_t state = 1;

	for (size_t i = 0; i < sizeof(pattern_bytes); i++) {
		state = state * 1664525 + 1013904223;
		pattern_bytes[i] = i < PATTERN_PERIOD ? (char)(state >> 24) :
							pattern_bytes[i - PATTERN_PERIOD];
	}
}

const char *pattern(size_t position)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, make_pattern);
	return pattern_bytes + position % PATTERN_PERIOD;
}

void send_pattern(int fd, size_t length)
{
	for (size_t sent = 0; sent < length; sent += PATTERN_SPAN) {
		size_t part = length - sent < PATTERN_SPAN ? length - sent : PATTERN_SPAN;

		CHECK_EQ(net.send(fd, pattern(sent), part, 0), part);
	}
}

/* Reads between 1 and `length` bytes, which must be the start of `expected`; 0 if they are not. */
static size_t receive_part(int fd, const char *expected, size_t length)
{
	char buffer[CHUNK];

	if (!becomes(fd, POLLIN))
		return 0;

	ssize_t got = net.recv(fd, buffer, length < CHUNK ? length : CHUNK, MSG_DONTWAIT);

	return got > 0 && !memcmp(buffer, expected, got) ? got : 0;
}

bool receives_pattern(int fd, size_t length)
{
	for (size_t done = 0, got; done < length; done += got)
		if (!(got = receive_part(fd, pattern(done), length - done)))
			return false;
	return true;
}

size_t fill(int fd)
{
	size_t total = 0;
	ssize_t sent;

	do {
		while ((sent = net.send(fd, pattern(total), CHUNK, MSG_DONTWAIT)) > 0) {
			total += sent;
			CHECK(total < 256 << 20);
		}
		CHECK(sent == -1 && errno == EAGAIN);
	} while (poll_one(fd, POLLOUT, QUIET_MS));
	CHECK(total > 0);
	return total;
}

void send_text(int fd, const char *text)
{
	CHECK_EQ(net.send(fd, text, strlen(text), MSG_NOSIGNAL), strlen(text));
}

void deliver(int from, int to, const char *text)
{
	char buffer[256];
	ssize_t before = net.recv(to, buffer, sizeof(buffer), MSG_PEEK | MSG_DONTWAIT);
	ssize_t after = (before > 0 ? before : 0) + strlen(text);

	send_text(from, text);
	WAIT_UNTIL(net.recv(to, buffer, sizeof(buffer), MSG_PEEK | MSG_DONTWAIT) == after);
}

bool receives(int fd, const char *text)
{
	for (size_t got; *text; text += got)
		if (!(got = receive_part(fd, text, strlen(text))))
			return false;
	return true;
}

bool talks(int a, int b)
{
	send_text(a, "ping");
	send_text(b, "pong");
	return receives(b, "ping") && receives(a, "pong");
}

long next_receive(int fd)
{
	char byte;

	CHECK(becomes(fd, POLLIN));
	return net.recv(fd, &byte, 1, 0);
}

bool is_cut_off(int fd)
{
	long result = next_receive(fd);

	return result == 0 || (result == -1 && errno == ECONNRESET);
}

long send_datagram(int from, int to, const void *data, size_t length)
{
	union address target = local_name(to);

	return net.sendto(from, data, length, 0, &target.any, size_of(target));
}

void pass_datagram(int from, int to, size_t length)
{
	char buffer[4096];
	union address sender;
	socklen_t size = sizeof(sender);

	CHECK_EQ(send_datagram(from, to, pattern(length), length), length);
	CHECK(becomes(to, POLLIN));
	CHECK_EQ(net.recvfrom(to, buffer, sizeof(buffer), 0, &sender.any, &size), length);
	CHECK(!memcmp(buffer, pattern(length), length));
	CHECK(size == size_of(sender) && same_address(sender, local_name(from)));
}

static bool round_trip_is_settled(int a, int b)
{
	/* The preload leaves datagrams to the kernel. */
	long before = net.socket == rsocket ? rdma_packets() : -1;

	pass_datagram(a, b, 8);
	pass_datagram(b, a, 8);
	return before < 0 || rdma_packets() - before >= 2;
}

void acquaint(int a, int b)
{
	for (int i = 0; i < 3; i++)
		WAIT_UNTIL(round_trip_is_settled(a, b));
}

long rdma_packets(void)
{
	char path[128];
	long count = -1;

	snprintf(path, sizeof(path), "/sys/class/infiniband/%s/ports/1/hw_counters/sent_pkts",
		 case_setting("COMPAT_DEVICE"));

	FILE *file = fopen(path, "re");

	if (file) {
		CHECK_EQ(fscanf(file, "%ld", &count), 1);
		fclose(file);
	}
	return count;
}
