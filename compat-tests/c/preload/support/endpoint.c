#include "endpoint.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

/* The directions differ, so that an end which is given its own bytes notices. */
enum { SERVERS_START = 30011, CHUNK = 1 << 16, POOL_BYTES = 1 << 20 };
/* A step may itself wait in vain, and should be the one to say so. */
enum { STEP_SECONDS = 2 * PATIENCE_MS / 1000, ORDER_SECONDS = 600 };

static struct {
	atomic_size_t used;
	_Alignas(16) char bytes[POOL_BYTES];
} *pool;

static void __attribute__((constructor)) map_pool(void)
{
	pool = mmap(NULL, sizeof(*pool), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(pool != MAP_FAILED);
}

static void *shared(size_t size)
{
	size_t start = atomic_fetch_add(&pool->used, (size + 15) / 16 * 16);

	CHECK(start + size <= POOL_BYTES);
	return pool->bytes + start;
}

static bool is_posted(sem_t *semaphore, int seconds)
{
	struct timespec limit;

	clock_gettime(CLOCK_MONOTONIC, &limit);
	limit.tv_sec += seconds;
	return !TEMP_FAILURE_RETRY(sem_clockwait(semaphore, CLOCK_MONOTONIC, &limit));
}

static void obey(struct worker *worker)
{
	while (is_posted(&worker->ordered, ORDER_SECONDS)) {
		worker->step(worker->end, worker->amount);
		OK(sem_post(&worker->done));
	}
}

struct worker *worker_fork(void)
{
	struct worker *worker = shared(sizeof(*worker));

	CHECK(!sem_init(&worker->ordered, true, 0) && !sem_init(&worker->done, true, 0));
	worker->pid = IN_CHILD(obey(worker));
	return worker;
}

void worker_stop(const struct worker *worker)
{
	int status;

	OK(kill(worker->pid, SIGSTOP));
	CHECK(waitpid(worker->pid, &status, WUNTRACED) == worker->pid && WIFSTOPPED(status));
}

void worker_continue(const struct worker *worker)
{
	OK(kill(worker->pid, SIGCONT));
}

void worker_kill(const struct worker *worker)
{
	OK(kill(worker->pid, SIGKILL));
	CHECK_EQ(reap(worker->pid), SIGKILL);
}

struct endpoint *endpoint_of(int fd)
{
	struct endpoint *end = shared(sizeof(*end));

	end->fd = fd;
	return end;
}

pid_t pid_of(const struct endpoint *end)
{
	return end->user ? end->user->pid : getpid();
}

void begin(struct endpoint *end, step *step, size_t amount)
{
	struct worker *worker = end->user;

	CHECK(worker);
	worker->step = step;
	worker->end = end;
	worker->amount = amount;
	OK(sem_post(&worker->ordered));
}

static void await_worker(struct worker *worker)
{
	if (!is_posted(&worker->done, STEP_SECONDS))
		FAIL("worker %d did not finish its step", worker->pid);
}

void finish(const struct endpoint *end)
{
	await_worker(end->user);
}

void run(struct endpoint *end, step *step, size_t amount)
{
	/* The step may change the user. */
	struct worker *worker = end->user;

	if (worker) {
		begin(end, step, amount);
		await_worker(worker);
	} else {
		step(end, amount);
	}
}

static void listen_there(struct endpoint *end, size_t backlog)
{
	end->fd = bound_socket(end->local, SOCK_STREAM);
	OK(listen(end->fd, backlog));
	end->local = local_name(end->fd);
}

static void connect_there(struct endpoint *end, size_t)
{
	end->fd = bound_socket(end->local, SOCK_STREAM);
	OK(connect_to(end->fd, end->remote));
	end->local = local_name(end->fd);
}

static void accept_there(struct endpoint *end, size_t)
{
	int listener = end->fd;

	end->fd = take(listener);
	OK(close(listener));
	end->local = local_name(end->fd);
	end->remote = peer_name(end->fd);
}

struct connection connection_at(struct worker *client, struct worker *server, union address source,
				union address target, union address bound)
{
	struct connection ends = { endpoint_of(-1), endpoint_of(-1) };

	*ends.server = (struct endpoint){ .sent = SERVERS_START, .local = bound, .user = server };
	run(ends.server, listen_there, 1);
	target.in.sin_port = ends.server->local.in.sin_port;
	*ends.client = (struct endpoint){
		.received = SERVERS_START, .local = source, .remote = target, .user = client
	};
	run(ends.client, connect_there, 0);
	run(ends.server, accept_there, 0);
	return ends;
}

struct connection connection_between(struct worker *client, struct worker *server)
{
	union address target = server_address(AF_INET);

	return connection_at(client, server, client_address(AF_INET), target, target);
}

struct connection open_connection(void)
{
	return connection_between(NULL, worker_fork());
}

struct connection open_workers_connection(void)
{
	return connection_between(worker_fork(), worker_fork());
}

static size_t at_most(size_t limit, size_t amount)
{
	return amount < limit ? amount : limit;
}

void put(struct endpoint *end, size_t amount)
{
	while (amount) {
		ssize_t sent = send(end->fd, pattern(end->sent), at_most(PATTERN_SPAN, amount),
				    MSG_NOSIGNAL);

		if (sent < 0) {
			CHECK(errno == EAGAIN && becomes(end->fd, POLLOUT));
			continue;
		}
		end->sent += sent;
		amount -= sent;
	}
}

void put_until_full(struct endpoint *end, size_t)
{
	ssize_t sent;

	while ((sent = send(end->fd, pattern(end->sent), CHUNK - 1, MSG_DONTWAIT | MSG_NOSIGNAL)) > 0)
		end->sent += sent;
	CHECK(sent == -1 && errno == EAGAIN);
}

/* Returns what `reader` does, once it has something to say. */
static ssize_t get_some(struct endpoint *end, __typeof__(read) *reader, size_t limit)
{
	char bytes[CHUNK];
	ssize_t got;

	while ((got = reader(end->fd, bytes, at_most(CHUNK, limit))) < 0 && errno == EAGAIN)
		CHECK(becomes(end->fd, POLLIN));
	if (got > 0 && memcmp(bytes, pattern(end->received), got))
		FAIL("the %zd bytes at %zu are wrong", got, end->received);
	end->received += got > 0 ? got : 0;
	return got;
}

static void get_with(struct endpoint *end, __typeof__(read) *reader, size_t amount)
{
	for (ssize_t got; amount; amount -= got)
		if ((got = get_some(end, reader, amount)) <= 0)
			FAIL("read gave %zd at %zu, with %zu bytes to come", got, end->received, amount);
}

void get(struct endpoint *end, size_t amount)
{
	get_with(end, read, amount);
}

void get_unseen(struct endpoint *end, size_t amount)
{
	get_with(end, UNSEEN(read), amount);
}

void get_until_end(struct endpoint *end, size_t error)
{
	ssize_t got;

	while ((got = get_some(end, read, CHUNK)) > 0)
		;
	CHECK_EQ(got ? errno : 0, error);
}

void ask(struct endpoint *end, size_t count)
{
	size_t before = tcp_bytes_written(end->fd) + tcp_bytes_arrived(end->fd);

	while (count--) {
		put(end, MESSAGE);
		get(end, MESSAGE);
	}
	end->tcp_bytes = tcp_bytes_written(end->fd) + tcp_bytes_arrived(end->fd) - before;
}

void answer(struct endpoint *end, size_t count)
{
	while (count--) {
		get(end, MESSAGE);
		put(end, MESSAGE);
	}
}

void close_endpoint(struct endpoint *end, size_t)
{
	OK(close(end->fd));
}

void abort_endpoint(struct endpoint *end, size_t)
{
	abort_connection(end->fd);
}

void end_writing(struct endpoint *end, size_t)
{
	OK(shutdown(end->fd, SHUT_WR));
}

void exit_process(struct endpoint *, size_t status)
{
	exit(status);
}

void pass_to_child(struct endpoint *end, size_t)
{
	end->user = worker_fork();
}

size_t in_flight(const struct endpoint *from, const struct endpoint *to)
{
	return from->sent - to->received;
}

void fill_both_ways(struct connection ends)
{
	run(ends.client, put_until_full, 0);
	run(ends.server, put_until_full, 0);
	/* Each stops in the middle of what the other sent in one call. */
	run(ends.client, get, 1001);
	run(ends.server, get, 2003);
}

void drain_both_ways(struct connection ends)
{
	run(ends.client, get, in_flight(ends.server, ends.client));
	run(ends.server, get, in_flight(ends.client, ends.server));
}

static void ask_and_answer(struct connection ends, size_t count)
{
	struct endpoint *client = ends.client;
	size_t before = tcp_bytes_written(client->fd) + tcp_bytes_arrived(client->fd);

	while (count--) {
		put(client, MESSAGE);
		answer(ends.server, 1);
		get(client, MESSAGE);
	}
	client->tcp_bytes = tcp_bytes_written(client->fd) + tcp_bytes_arrived(client->fd) - before;
}

void round_trips(struct connection ends, size_t count)
{
	if (!ends.server) {
		run(ends.client, ask, count);
	} else if (ends.server->user) {
		begin(ends.server, answer, count);
		run(ends.client, ask, count);
		finish(ends.server);
	} else if (ends.client->user) {
		begin(ends.client, ask, count);
		answer(ends.server, count);
		finish(ends.client);
	} else {
		ask_and_answer(ends, count);
	}
}
