/* What libraries write while the process exits must arrive, whatever the descriptor. */
#include "preload/last_words.h"
#include "support/family.h"

#define ALL_STAGES "destructor handler last "

/* Small writes in a row, which an rsocket merges. */
enum { BURST = 300, PIECE = 50 };

static int connection, file;
static FILE *stream;

static void write_everywhere(const char *stage)
{
	ssize_t length = strlen(stage);

	if (write(file, stage, length) != length || fputs(stage, stream) < 0 ||
	    write(connection, stage, length) != length)
		_exit(3);
	for (int i = 0; i < BURST && !strcmp(stage, "last "); i++)
		if (write(connection, pattern(i * PIECE), PIECE) != PIECE)
			_exit(4);
}

static void exit_directly(int fd)
{
	connection = fd;
	file = creat("file", 0600);
	stream = fopen("stream", "w");
	CHECK(file >= 0 && stream);
	last_words = write_everywhere;
	exit(0);
}

static void exit_relayed(int fd)
{
	CHECK(fdopen(fd, "r+"));
	exit_directly(fd);
}

static long sleep_for_ever(int unused)
{
	return unused + pause();
}

static void exit_directly_with_a_thread(int fd)
{
	task_start(sleep_for_ever, 0);
	exit_directly(fd);
}

static void exit_relayed_with_a_thread(int fd)
{
	task_start(sleep_for_ever, 0);
	exit_relayed(fd);
}

static bool holds_all_stages(const char *path)
{
	char text[64] = "";

	return read(open(path, O_RDONLY), text, sizeof(text) - 1) > 0 && !strcmp(text, ALL_STAGES);
}

static void check_exit(void (*body)(int fd))
{
	struct peer peer = peer_fork(body);
	int fd = peer_accept(peer);

	CHECK(receives(fd, ALL_STAGES) && receives_pattern(fd, BURST * PIECE));
	peer_await_exit(peer);
	CHECK(holds_all_stages("file") && holds_all_stages("stream"));
}

CASE(with_a_direct_connection)
{
	check_exit(exit_directly);
}

CASE(with_a_relayed_connection)
{
	check_exit(exit_relayed);
}

CASE(with_a_direct_connection_and_a_thread)
{
	check_exit(exit_directly_with_a_thread);
}

CASE(with_a_relayed_connection_and_a_thread)
{
	check_exit(exit_relayed_with_a_thread);
}

static void print_to_the_stream(const char *stage)
{
	if (fputs(stage, stream) < 0)
		_exit(3);
}

static void exit_with_a_stream(int fd)
{
	stream = fdopen(fd, "w");
	last_words = print_to_the_stream;
	exit(0);
}

CASE(a_stream_on_a_connection_is_flushed_last)
{
	struct peer peer = peer_fork(exit_with_a_stream);
	int fd = peer_accept(peer);

	CHECK(receives(fd, ALL_STAGES));
	OK(next_receive(fd));
	peer_await_exit(peer);
}
