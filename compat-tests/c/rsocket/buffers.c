/* Buffers start small, grow with a stream, and are given back when it is quiet. */
#include <sys/wait.h>

#include "support/process.h"
#include "tasks.h"

enum { IDLE_KB = 48, BUFFER = 128 * 1024, LIMIT = 8 << 20, NOBODY = 65534 };

static long pinned_kb(void)
{
	return status_field("VmPin:");
}

static void become_a_user_with(rlim_t locked_memory)
{
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ locked_memory, locked_memory }));
	if (!getuid())
		OK(setuid(NOBODY));
}

static size_t stream_length;

static long send_stream(int fd)
{
	send_pattern(fd, stream_length);
	return 0;
}

static void stream(struct pair pair, size_t length)
{
	stream_length = length;

	struct task *sender = task_start(send_stream, pair.client);

	CHECK(receives_pattern(pair.server, length));
	OK(task_finish(sender));
}

/* Goes on until the process has pinned so much. */
static void stream_until_pinned(struct pair pair, long kb)
{
	/* A device that completes each send at once leaves the send ring full only if nobody reads. */
	CHECK(receives_pattern(pair.server, fill(pair.client)));
	for (int i = 0; pinned_kb() < kb; i++) {
		CHECK(i < 25);
		stream(pair, PATTERN_SPAN);
	}
}

CASE(an_idle_end_pins_little_whatever_its_buffers)
{
	int listener = open_listener(), client = tcp_socket();

	OK(set_option(client, SOL_SOCKET, SO_SNDBUF, 1 << 20));
	OK(set_option(client, SOL_SOCKET, SO_RCVBUF, 1 << 20));

	struct pair pair = pair_of(listener, client);

	for (int i = 0; i < 300; i++)
		CHECK(talks(pair.client, pair.server));
	CHECK(pinned_kb() > 0 && pinned_kb() <= 2 * IDLE_KB);
}

CASE(a_stream_grows_its_buffers_and_quiet_gives_them_back)
{
	struct pair pair = open_pair();
	long idle = pinned_kb();

	for (int round = 0; round < 2; round++) {
		stream_until_pinned(pair, idle + 2 * BUFFER / 1024);
		WAIT_UNTIL(pinned_kb() == idle);
	}
	stream(pair, BUFFER);
}

/* All of the burst has arrived before the reader asks for a larger buffer. */
CASE(a_buffer_that_grew_in_vain_is_given_back)
{
	struct pair pair = open_pair();
	long idle = pinned_kb();

	CHECK(receives_pattern(pair.server, fill(pair.client)));
	WAIT_UNTIL(pinned_kb() > idle);
	WAIT_UNTIL(pinned_kb() == idle);
	stream(pair, PATTERN_SPAN);
}

CASE(buffers_grow_as_far_as_their_options_say)
{
	enum { RECEIVE = 320 * 1024, SEND = 200 * 1024 };
	int listener = tcp_socket(), client = tcp_socket();

	OK(set_option(listener, SOL_SOCKET, SO_RCVBUF, RECEIVE / 2));
	OK(set_option(client, SOL_SOCKET, SO_SNDBUF, SEND / 2));

	struct pair pair = pair_of(listening(listener), client);

	stream_until_pinned(pair, pinned_kb() + (RECEIVE + SEND) / 1024);
}

CASE(unread_bytes_outlast_the_buffer_that_they_came_in)
{
	struct pair pair = open_pair();
	long idle = pinned_kb();

	stream_until_pinned(pair, idle + 2 * BUFFER / 1024);

	size_t unread = fill(pair.client);

	WAIT_UNTIL(pinned_kb() == idle);
	CHECK(receives_pattern(pair.server, unread));
	CHECK(talks(pair.client, pair.server));
}

static void check_a_whole_buffer_is_taken_at_once(struct pair pair)
{
	CHECK_EQ(rsend(pair.client, pattern(0), PATTERN_SPAN, MSG_DONTWAIT), BUFFER);
	OK(rclose(pair.client));
	CHECK(becomes(pair.server, POLLRDHUP));
	CHECK(receives_pattern(pair.server, BUFFER));
	OK(next_receive(pair.server));
}

CASE(a_peer_that_does_not_read_takes_a_whole_buffer)
{
	check_a_whole_buffer_is_taken_at_once(open_pair());
}

CASE(a_connection_that_can_pin_no_more_goes_on_with_what_it_has)
{
	become_a_user_with(2 * IDLE_KB * 1024);

	struct pair pair = open_pair();
	long idle = pinned_kb();

	stream(pair, PATTERN_SPAN);
	CHECK_EQ(pinned_kb(), idle);
	CHECK(receives_pattern(pair.server, fill(pair.client)));
}

CASE(and_takes_a_whole_buffer_all_the_same)
{
	become_a_user_with(2 * IDLE_KB * 1024);
	check_a_whole_buffer_is_taken_at_once(open_pair());
}

static void receive_a_buffer(int fd)
{
	CHECK(receives_pattern(fd, BUFFER));
	exit(0);
}

CASE(a_send_that_fits_does_not_wait_for_a_stopped_peer)
{
	struct peer peer = peer_fork(receive_a_buffer);
	int fd = peer_accept(peer);

	OK(kill(peer.pid, SIGSTOP));
	CHECK_EQ(waitpid(peer.pid, NULL, WUNTRACED), peer.pid);
	for (int sent = 0; sent < BUFFER; sent += 64)
		CHECK_EQ(rsend(fd, pattern(sent), 64, 0), 64);
	OK(kill(peer.pid, SIGCONT));
	peer_await_exit(peer);
}

/* Each fills its buffers before the next is made, so that growth would use the limit up. */
CASE(an_ordinary_user_holds_150_busy_connections)
{
	static struct pair pairs[75];

	become_a_user_with(LIMIT);

	int listener = open_listener();

	for (int i = 0; i < COUNT(pairs); i++) {
		pairs[i] = pair_of(listener, tcp_socket());
		CHECK(receives_pattern(pairs[i].server, rsend(pairs[i].client, pattern(0), BUFFER, 0)));
	}
	for (int i = 0; i < COUNT(pairs); i++)
		CHECK(talks(pairs[i].client, pairs[i].server));
}
