#include "transport.h"

#include "said.h"

enum { ROUNDS = 10, BUSY_ROUNDS = 150, PIECE = 1 << 16 };

bool is_on_rdma(struct connection ends)
{
	round_trips(ends, ROUNDS);
	return !ends.client->tcp_bytes;
}

bool is_on_tcp(struct connection ends)
{
	round_trips(ends, ROUNDS);
	return ends.client->tcp_bytes >= 2 * ROUNDS * MESSAGE;
}

struct connection moved(struct connection ends)
{
	if (!on_rdma) {
		round_trips(ends, BUSY_ROUNDS);
		return ends;
	}

	long packets = rdma_packets();

	/* The pause leaves an emulator's processor to the threads that do the moving. */
	WAIT_UNTIL(is_on_rdma(ends) || (usleep(5000), false));
	WAIT_UNTIL(packets < 0 || rdma_packets() >= packets + ROUNDS);
	return ends;
}

void move_pair(int a, int b)
{
	moved((struct connection){ endpoint_of(a), endpoint_of(b) });
}

void move_echoed(int fd)
{
	moved((struct connection){ endpoint_of(fd), NULL });
}

struct pair open_moved_pair(void)
{
	struct pair pair = open_pair();

	move_pair(pair.client, pair.server);
	return pair;
}

void check_stays_on_tcp(struct connection ends, int ms)
{
	for (int i = 0; i < BUSY_ROUNDS; i += ROUNDS)
		CHECK(is_on_tcp(ends));
	for (long until = now_ms() + ms; on_rdma && now_ms() < until; usleep(20000))
		CHECK(is_on_tcp(ends));
}

void put_until_moved(struct endpoint *end, size_t span)
{
	long give_up = now_ms() + PATIENCE_MS;

	for (size_t past_tcp = 0; past_tcp < span;) {
		size_t before = tcp_bytes_written(end->fd);

		put(end, PIECE);
		past_tcp = on_rdma && tcp_bytes_written(end->fd) != before ? 0 : past_tcp + PIECE;
		CHECK(now_ms() < give_up);
	}
}

long status_of(pid_t pid, const char *name)
{
	char text[4096] = "";
	int file = open(formatted("/proc/%d/status", pid), O_RDONLY | O_CLOEXEC);

	CHECK(read(file, text, sizeof(text) - 1) > 0 && !close(file));

	const char *line = strstr(text, formatted("\n%s:", name));

	CHECK(line);
	return atol(strchr(line, ':') + 1);
}

int queue_pairs_of(pid_t pid)
{
	FILE *list = popen("rdma resource show qp", "re");
	char line[512];
	int count = 0;

	CHECK(list);
	/* The kernel names the thread that made it. */
	while (fgets(line, sizeof(line), list)) {
		const char *owner = strstr(line, " pid ");

		count += owner && !access(formatted("/proc/%d/task/%d", pid, atoi(owner + 5)), F_OK);
	}
	OK(pclose(list));
	return count;
}
