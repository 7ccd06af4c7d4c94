/* What libraries write while the process exits must arrive, whatever the descriptor. */
#include "preload/last_words.h"
#include "support/transport.h"

#define ALL_STAGES "destructor handler last "

/* Small writes in a row, which may be merged. */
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

static void exit_with_words(int fd)
{
	connection = fd;
	file = creat("file", 0600);
	stream = fopen("stream", "w");
	CHECK(file >= 0 && stream);
	last_words = write_everywhere;
	exit(0);
}

static void exit_returned(int fd)
{
	CHECK(fdopen(fd, "r+"));
	exit_with_words(fd);
}

static long sleep_for_ever(int unused)
{
	return unused + pause();
}

static void exit_with_a_thread(int fd)
{
	task_start(sleep_for_ever, 0);
	exit_with_words(fd);
}

static void exit_returned_with_a_thread(int fd)
{
	task_start(sleep_for_ever, 0);
	exit_returned(fd);
}

static bool holds_all_stages(const char *path)
{
	char text[64] = "";

	return read(open(path, O_RDONLY), text, sizeof(text) - 1) > 0 && !strcmp(text, ALL_STAGES);
}

static void (*way_to_exit)(int fd);

static void exit_that_way(struct endpoint *end, size_t)
{
	way_to_exit(end->fd);
}

static struct connection start_exit(void (*body)(int fd))
{
	way_to_exit = body;

	struct connection ends = moved(open_connection());

	begin(ends.server, exit_that_way, 0);
	return ends;
}

static void check_exit(void (*body)(int fd))
{
	struct connection ends = start_exit(body);
	int fd = ends.client->fd;

	CHECK(receives(fd, ALL_STAGES) && receives_pattern(fd, BURST * PIECE));
	OK(next_receive(fd));
	OK(reap(pid_of(ends.server)));
	CHECK(holds_all_stages("file") && holds_all_stages("stream"));
}

CASE(with_a_connection_on_rdma)
{
	check_exit(exit_with_words);
}

CASE(with_a_connection_that_has_returned)
{
	check_exit(exit_returned);
}

CASE(with_a_connection_on_rdma_and_a_thread)
{
	check_exit(exit_with_a_thread);
}

CASE(with_a_connection_that_has_returned_and_a_thread)
{
	check_exit(exit_returned_with_a_thread);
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
	struct connection ends = start_exit(exit_with_a_stream);
	int fd = ends.client->fd;

	CHECK(receives(fd, ALL_STAGES));
	OK(next_receive(fd));
	OK(reap(pid_of(ends.server)));
}
