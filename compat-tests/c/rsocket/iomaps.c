/* riomap, riounmap and riowrite. The server maps, and the client writes. */
#include "tasks.h"

enum { SIZE = 300000, BASE = 1 << 20 };

static char memory[SIZE];

/* The writer's option says how many of its peer's mappings it can hold. */
static struct pair pair_with_slots(int slots)
{
	int client = tcp_socket();

	OK(set_option(client, SOL_RDMA, RDMA_IOMAPSIZE, slots));
	return pair_of(open_listener(), client);
}

/* A mapping or a write has reached the peer by the time that later stream data does. */
static void synchronise(struct pair pair)
{
	CHECK(talks(pair.client, pair.server));
}

static void map(struct pair pair, char *start, size_t length, off_t offset)
{
	CHECK_EQ(riomap(pair.server, start, length, PROT_WRITE, 0, offset), offset);
	synchronise(pair);
}

static bool is_untouched(size_t from, size_t to)
{
	while (from < to && !memory[from])
		from++;
	return from == to;
}

CASE(a_write_lands_at_its_offset_and_not_in_the_stream)
{
	struct pair pair = pair_with_slots(1);

	map(pair, memory, SIZE, BASE);
	CHECK_EQ(riowrite(pair.client, "hello", 5, BASE + 100, 0), 5);
	synchronise(pair);
	CHECK(is_untouched(0, 100) && !strcmp(memory + 100, "hello") && is_untouched(105, SIZE));
	CHECK(stays_unreadable(pair.server));
}

CASE(a_write_may_exceed_the_send_buffer)
{
	struct pair pair = pair_with_slots(1);

	map(pair, memory, SIZE, 0);
	CHECK_EQ(riowrite(pair.client, pattern(0), SIZE, 0, 0), SIZE);
	synchronise(pair);
	CHECK(!memcmp(memory, pattern(0), SIZE));
}

CASE(offset_minus_one_maps_at_the_buffers_address)
{
	struct pair pair = pair_with_slots(1);

	CHECK_EQ(riomap(pair.server, memory, SIZE, PROT_WRITE, 0, -1), (uintptr_t)memory);
	synchronise(pair);
	CHECK_EQ(riowrite(pair.client, "x", 1, (uintptr_t)memory + SIZE - 1, 0), 1);
	synchronise(pair);
	CHECK_EQ(memory[SIZE - 1], 'x');
}

CASE(a_write_continues_into_the_next_mapping)
{
	struct pair pair = pair_with_slots(2);

	map(pair, memory + 100, 3, BASE);
	map(pair, memory, 3, BASE + 3);
	CHECK_EQ(riowrite(pair.client, "abcdef", 6, BASE, 0), 6);
	synchronise(pair);
	CHECK(!strcmp(memory + 100, "abc") && !strcmp(memory, "def"));
}

CASE(a_write_stops_where_the_mapping_does)
{
	struct pair pair = pair_with_slots(1);

	map(pair, memory, 4, BASE);
	CHECK_EQ(riowrite(pair.client, "abcdef", 6, BASE + 1, 0), 3);
	CHECK((ssize_t)riowrite(pair.client, "x", 1, BASE + 4, 0) <= 0);
	CHECK((ssize_t)riowrite(pair.client, "x", 1, BASE - 1, 0) <= 0);
	synchronise(pair);
	CHECK(!strcmp(memory + 1, "abc") && is_untouched(4, SIZE));
}

CASE(slots_run_out_and_come_back)
{
	struct pair pair = pair_with_slots(1);

	map(pair, memory, 8, BASE);
	CHECK_ERRNO(riomap(pair.server, memory + 8, 8, PROT_WRITE, 0, 0), ENOMEM);
	OK(riounmap(pair.server, memory, 8));
	map(pair, memory + 8, 8, 0);
	CHECK_EQ(riowrite(pair.client, "new", 3, 0, 0), 3);
	synchronise(pair);
	CHECK(is_untouched(0, 8) && !strcmp(memory + 8, "new"));
}

CASE(a_private_mapping_takes_no_slot_and_no_writes)
{
	struct pair pair = pair_with_slots(1);

	CHECK_EQ(riomap(pair.server, memory, 8, PROT_NONE, 0, BASE), BASE);
	map(pair, memory + 8, 8, 0);
	CHECK((ssize_t)riowrite(pair.client, "x", 1, BASE, 0) <= 0);
	OK(riounmap(pair.server, memory, 8));
}

CASE(unmapped_memory_is_out_of_the_peers_reach)
{
	struct pair pair = pair_with_slots(1);

	map(pair, memory, SIZE, BASE);
	OK(riounmap(pair.server, memory, SIZE));
	/* The writer either knows, or learns by losing the connection. */
	if (riowrite(pair.client, "late", 4, BASE, 0) == 4)
		CHECK(is_cut_off(pair.client));
	CHECK(is_untouched(0, SIZE));
}

CASE(closed_sockets_memory_is_out_of_the_peers_reach)
{
	struct pair pair = pair_with_slots(1);

	map(pair, memory, SIZE, BASE);
	OK(rclose(pair.server));
	riowrite(pair.client, "late", 4, BASE, MSG_NOSIGNAL);
	WAIT_UNTIL(rsend(pair.client, "x", 1, MSG_NOSIGNAL) == -1);
	CHECK(is_untouched(0, SIZE));
}

CASE(bad_arguments_are_refused)
{
	struct pair pair = pair_with_slots(1);

	CHECK_ERRNO(riomap(pair.server, memory, 8, PROT_EXEC, 0, 0), EINVAL);
	CHECK_ERRNO(riomap(pair.client, memory, 8, PROT_WRITE, 0, 0), ENOMEM);
	map(pair, memory, 8, 0);
	CHECK_ERRNO(riounmap(pair.server, memory, 7), EINVAL);
	OK(riounmap(pair.server, memory, 8));
	CHECK_ERRNO(riounmap(pair.server, memory, 8), EINVAL);
}

CASE(only_a_connected_stream_maps_or_writes)
{
	int others[] = { tcp_socket(), open_listener(), new_socket(AF_INET, SOCK_DGRAM), 900 };

	for (int i = 0; i < COUNT(others); i++) {
		CHECK_EQ(riomap(others[i], memory, 8, PROT_WRITE, 0, 0), -1);
		CHECK_EQ(riounmap(others[i], memory, 8), -1);
		CHECK_EQ(riowrite(others[i], "x", 1, 0, MSG_NOSIGNAL), -1);
	}
	CHECK_EQ(errno, EBADF);
}

CASE(a_write_after_shutdown_is_a_broken_pipe)
{
	struct pair pair = pair_with_slots(1);

	map(pair, memory, 8, 0);
	OK(rshutdown(pair.client, SHUT_WR));
	CHECK_ERRNO(riowrite(pair.client, "x", 1, 0, MSG_NOSIGNAL), EPIPE);
}
