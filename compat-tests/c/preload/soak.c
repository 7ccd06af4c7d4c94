/*
 * Connections move and return at random, under threads, forks and signals. COMPAT_SEED chooses the
 * calls, and COMPAT_SOAK_SECONDS says for how long.
 */
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "support/transport.h"

enum { CONNECTIONS = 3, LARGEST = 1 << 16, LEAST_MOVES = 2 * CONNECTIONS };

/* One thread's half of one end: it either sends or receives. */
struct flow {
	int fd;
	bool sends, is_on_rdma;
	/* The stream is a function of `key` and of the position, and never repeats. */
	uint64_t key, position, checksum, random;
};

static struct soak {
	struct flow flows[2][2 * CONNECTIONS];
	atomic_int moves, returns, signals;
	atomic_bool is_over;
} *soak;

static uint64_t mixed(uint64_t number)
{
	number = (number ^ number >> 31) * 0x9e3779b97f4a7c15;
	return number ^ number >> 29;
}

static unsigned below(struct flow *flow, unsigned limit)
{
	return mixed(mixed(++flow->random)) % limit;
}

static const char *stream_at(const struct flow *flow, size_t length, uint64_t *words)
{
	for (size_t i = 0; i < length / 8 + 2; i++)
		words[i] = mixed(flow->key + flow->position / 8 + i);
	return (char *)words + flow->position % 8;
}

static void advance(struct flow *flow, const char *bytes, size_t length)
{
	uint64_t checksum = flow->checksum;

	for (size_t i = 0; i < length; i++)
		checksum = checksum * 31 + bytes[i];
	flow->checksum = checksum;
	flow->position += length;
}

static void wait_somehow(struct flow *flow)
{
	fd_set set;

	FD_ZERO(&set);
	FD_SET(flow->fd, &set);
	if (below(flow, 2))
		poll(&(struct pollfd){ flow->fd, flow->sends ? POLLOUT : POLLIN, 0 }, 1, -1);
	else
		select(flow->fd + 1, flow->sends ? NULL : &set, flow->sends ? &set : NULL, NULL, NULL);
}

/* One call of any kind. Gives its count, or -1 if it has to be repeated. */
static ssize_t transfer(struct flow *flow, char *bytes, size_t length)
{
	size_t split = below(flow, length);
	struct iovec parts[] = { { bytes, split }, { bytes + split, length - split } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = COUNT(parts) };
	unsigned kind = below(flow, 3);
	int fd = flow->fd;
	ssize_t count;

	if (kind == 0)
		count = flow->sends ? write(fd, bytes, length) : read(fd, bytes, length);
	else if (kind == 1)
		count = (flow->sends ? writev : readv)(fd, parts, COUNT(parts));
	else if (flow->sends)
		count = sendmsg(fd, &message, MSG_DONTWAIT);
	else
		count = recvmsg(fd, &message, MSG_DONTWAIT);
	if (count < 0 && errno == EAGAIN && kind == 2)
		wait_somehow(flow);
	else if (count < 0 && errno != EINTR)
		FAIL("call %u, at byte %lu of stream %lx", kind, flow->position, flow->key);
	return count;
}

/* False at the end of the stream. */
static bool carry(struct flow *flow)
{
	uint64_t words[LARGEST / 8 + 2];
	char bytes[LARGEST];
	size_t length = 1 + below(flow, below(flow, flow->sends ? 16 : 2) ? 300 : LARGEST);
	ssize_t count;

	if (flow->sends)
		memcpy(bytes, stream_at(flow, length, words), length);
	while ((count = transfer(flow, bytes, length)) < 0)
		;
	if (!flow->sends && memcmp(bytes, stream_at(flow, count, words), count))
		FAIL("the %zd bytes at %lu of stream %lx are wrong", count, flow->position, flow->key);
	advance(flow, bytes, count);
	return count;
}

static void await_child(pid_t child)
{
	int status = -1;

	CHECK(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && !status);
}

static void sleep_ms(long ms)
{
	for (long until = now_ms() + ms; ms > 0; ms = until - now_ms())
		usleep(1000 * ms);
}

static void disturb(struct flow *flow)
{
	char *arguments[] = { "true", NULL };
	pid_t child;

	switch (below(flow, 8)) {
	case 0:
		OK(posix_spawn(&child, "/bin/true", NULL, NULL, arguments, arguments + 1));
		await_child(child);
		break;
	case 1:
		OK(seteuid(geteuid()));
		break;
	case 2:
		sleep_ms(1300);
		break;
	case 3:
		await_child(IN_CHILD(_exit(0)));
		break;
	default:
		await_child(IN_CHILD(for (int i = below(flow, 20); i >= 0; i--) carry(flow); _exit(0)));
	}
}

/* A sender is on RDMA if TCP has counted nothing during several calls. */
static bool carry_and_watch(struct flow *flow)
{
	size_t before = tcp_bytes_written(flow->fd);

	for (int i = 0; i < 8; i++)
		if (!carry(flow))
			return false;

	bool is_on_rdma = tcp_bytes_written(flow->fd) == before;

	if (flow->sends && is_on_rdma != flow->is_on_rdma)
		++*(is_on_rdma ? &soak->moves : &soak->returns);
	flow->is_on_rdma = is_on_rdma;
	return true;
}

static void *run_flow(void *argument)
{
	struct flow *flow = argument;
	long next_disturbance = now_ms() + below(flow, 20000);

	while (!(flow->sends && soak->is_over) && carry_and_watch(flow)) {
		if (flow->sends)
			sleep_ms(10 + below(flow, 40));
		if (now_ms() >= next_disturbance) {
			disturb(flow);
			next_disturbance = now_ms() + below(flow, 30000);
		}
	}
	CHECK(!flow->sends || !shutdown(flow->fd, SHUT_WR));
	return NULL;
}

static void count_signal(int)
{
	soak->signals++;
}

static void run_side(struct flow *flows, const int *fds, int signal_flags)
{
	pthread_t threads[2 * CONNECTIONS] = { 0 };
	struct sigaction action = { .sa_handler = count_signal, .sa_flags = signal_flags };

	OK(sigaction(SIGUSR1, &action, NULL));
	for (int i = 0; i < COUNT(threads); i++) {
		flows[i].fd = fds[i / 2];
		OK(pthread_create(&threads[i], NULL, run_flow, &flows[i]));
	}
	for (unsigned turn = 0; !soak->is_over; turn++) {
		pthread_kill(threads[mixed(turn) % COUNT(threads)], SIGUSR1);
		sleep_ms(15);
	}
	for (int i = 0; i < COUNT(threads); i++)
		OK(pthread_join(threads[i], NULL));
}

static void be_side(int side, int listener, long seed)
{
	int fds[CONNECTIONS];

	for (int i = 0; i < CONNECTIONS; i++)
		fds[i] = side ? take(listener) : dial(local_name(listener));
	for (int i = 0; i < 2 * CONNECTIONS; i++) {
		struct flow *flow = &soak->flows[side][i];

		flow->sends = i % 2 == side;
		flow->key = mixed(seed * 100 + i + 1);
		flow->random = mixed(flow->key + side);
	}
	run_side(soak->flows[side], fds, side ? SA_RESTART : 0);
}

static long number_from(const char *name, long fallback)
{
	return getenv(name) ? atol(getenv(name)) : fallback;
}

CASE(no_byte_is_lost_doubled_or_reordered)
{
	long seed = number_from("COMPAT_SEED", 1), seconds = number_from("COMPAT_SOAK_SECONDS", 15);
	int listener = open_listener();

	printf("seed %ld\n", seed);
	soak = mmap(NULL, sizeof(*soak), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(soak != MAP_FAILED);

	pid_t client = IN_CHILD(be_side(0, listener, seed));
	pid_t server = IN_CHILD(be_side(1, listener, seed));

	for (long until = now_ms() + 1000 * seconds; now_ms() < until; sleep_ms(100))
		OK(waitpid(-1, NULL, WNOHANG));
	/* A slow machine needs longer for as much. */
	WAIT_UNTIL(!on_rdma || (soak->moves > LEAST_MOVES && soak->returns));
	soak->is_over = true;
	CHECK(!reap(client) && !reap(server));
	for (int i = 0; i < 2 * CONNECTIONS; i++) {
		const struct flow *one = &soak->flows[0][i], *other = &soak->flows[1][i];

		printf("stream %d: %lu bytes, checksum %lx\n", i, one->position, one->checksum);
		CHECK(one->position && one->position == other->position && one->checksum == other->checksum);
	}
	printf("%d moves, %d returns, %d signals\n", soak->moves, soak->returns, soak->signals);
}
