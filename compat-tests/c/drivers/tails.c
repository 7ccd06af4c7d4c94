/* A writer sends, closes and exits. However its reader keeps up, every byte arrives, then the end. */
#include <sys/wait.h>

#include "support/plain.h"
#include "tasks.h"

enum { PIECES = 100, PIECE = 1000 };

/* The pauses keep the pieces from being merged, so that each takes a receive. */
static void write_and_close(int fd)
{
	for (int i = 0; i < PIECES; i++) {
		CHECK_EQ(net.send(fd, pattern(i * PIECE), PIECE, 0), PIECE);
		usleep(1000);
	}
	OK(net.close(fd));
	CHECK(driver_counts().sends > 0);
}

static void write_and_exit(int fd)
{
	write_and_close(fd);
	exit(0);
}

static void read_to_the_end(int fd, int pause_ms)
{
	char buffer[PIECE];
	size_t total = 0;
	ssize_t got;

	while ((got = net.recv(fd, buffer, sizeof(buffer), 0)) > 0) {
		CHECK(!memcmp(buffer, pattern(total), got));
		total += got;
		usleep(pause_ms * 1000);
	}
	if (got || total != PIECES * PIECE)
		FAIL("%zu of %d bytes came, and then %s", total, PIECES * PIECE, got ? "an error" : "the end");
	OK(net.close(fd));
}

static void check_reader(int pause_ms)
{
	struct peer writer = peer_fork(write_and_exit);

	read_to_the_end(peer_accept(writer), pause_ms);
	peer_await_exit(writer);
}

CASE(a_fast_reader_gets_everything)
{
	check_reader(0);
}

CASE(a_slow_reader_gets_everything)
{
	check_reader(8);
}

static void stop_and_read(int fd)
{
	CHECK(receives(fd, "stop"));
	raise(SIGSTOP);
	read_to_the_end(fd, 0);
	exit(0);
}

CASE(a_stopped_reader_gets_everything)
{
	struct peer reader = peer_fork(stop_and_read);
	int fd = peer_accept(reader), status;

	send_text(fd, "stop");
	CHECK(waitpid(reader.pid, &status, WUNTRACED) == reader.pid && WIFSTOPPED(status));
	write_and_close(fd);
	OK(kill(reader.pid, SIGCONT));
	peer_await_exit(reader);
}

CASE(each_of_many_connections_in_one_process_gets_everything)
{
	enum { CONNECTIONS = 8, FEW = 40 };
	int listener = open_listener();
	struct pair pairs[CONNECTIONS];

	for (int i = 0; i < CONNECTIONS; i++)
		pairs[i] = pair_of(listener, tcp_socket());
	for (int i = 0; i < CONNECTIONS; i++) {
		for (int piece = 0; piece < FEW; piece++)
			CHECK_EQ(net.send(pairs[i].client, pattern(piece * PIECE), PIECE, 0), PIECE);
		OK(net.close(pairs[i].client));
	}
	for (int i = 0; i < CONNECTIONS; i++) {
		CHECK(receives_pattern(pairs[i].server, FEW * PIECE));
		CHECK_EQ(next_receive(pairs[i].server), 0);
	}
}
