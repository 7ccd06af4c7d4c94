/* Whatever is wrong with the ibacm daemon, resolving ends in the kernel's route. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cm.h"
#include "ibacm.h"
#include "preload/clock.h"

static void __attribute__((constructor)) die_of_sigpipe(void)
{
	signal(SIGPIPE, SIG_DFL);
}

static bool has_the_daemons_route(const struct rdma_cm_id *id)
{
	CHECK_EQ(id->route.num_paths, 1);
	return id->route.path_rec->hop_limit == IBACM_HOP_LIMIT;
}

static bool daemon_gives_the_route(void)
{
	struct rdma_cm_id *id =
		cm_client(RDMA_PS_TCP, address_of_client(AF_INET), address_of_server(AF_INET));
	bool given = has_the_daemons_route(id);

	cm_free_id(id);
	return given;
}

static void expect_the_daemons_route(void)
{
	clock_set_latency(0);
	CHECK(daemon_gives_the_route());
}

static void expect_the_kernels_route(void)
{
	struct cm_pair pair = cm_open(AF_INET);
	struct rdma_addrinfo *found;

	CHECK(!has_the_daemons_route(pair.client));
	cm_close(&pair);
	CHECK_EQ(rdma_getaddrinfo(case_setting("COMPAT_SERVER_ADDR"), "7471", NULL, &found), 0);
	CHECK(found->ai_family == AF_INET && !found->ai_route_len && !found->ai_next);
	rdma_freeaddrinfo(found);
}

CASE(absent_killed_and_restarted)
{
	expect_the_kernels_route();
	for (int round = 0; round < 3; round++) {
		ibacm_start(round % 2 ? IBACM_TCP : IBACM_UNIX, ibacm_answer);
		expect_the_daemons_route();
		ibacm_stop();
		expect_the_kernels_route();
	}
}

static void write_port_file(const char *format, int port)
{
	FILE *file = fopen("/run/ibacm.port", "we");

	CHECK(file && fprintf(file, format, port) >= 0 && !fclose(file));
}

CASE(port_file_as_people_write_it)
{
	int port;

	ibacm_start(IBACM_TCP, ibacm_answer);

	FILE *file = fopen("/run/ibacm.port", "re");

	CHECK(file && fscanf(file, "%d", &port) == 1 && !fclose(file));
	write_port_file("\n %d \r\n\r\n", port);
	expect_the_daemons_route();
	ibacm_stop();

	ibacm_start(IBACM_UNIX, ibacm_answer);
	write_port_file("port %d", port);
	expect_the_daemons_route();
}

static void stay_silent(int client, struct ibacm_message *answer)
{
	(void)client, (void)answer;
}

static bool client_left(int client, int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = client, .events = POLLRDHUP }, 1, timeout_ms) == 1;
}

static void survive(enum ibacm_transport transport, ibacm_behaviour *behaviour)
{
	ibacm_start(transport, behaviour);
	clock_set_latency(CLOCK_NEVER);
	expect_the_kernels_route();
	CHECK(!daemon_gives_the_route());
	ibacm_behave(ibacm_answer);
	expect_the_daemons_route();
	ibacm_stop();
}

CASE(silent)
{
	survive(IBACM_UNIX, stay_silent);
	survive(IBACM_TCP, stay_silent);
}

CASE(suspended)
{
	survive(IBACM_UNIX, NULL);
	survive(IBACM_TCP, NULL);
}

/* Sends a byte for each of the library's waits. */
static void drip(int client, struct ibacm_message *answer)
{
	for (int sent = 0; sent < answer->length && !client_left(client, 0);)
		if (clock_waits() > sent)
			ibacm_send(client, (char *)answer + sent++, 1);
		else
			usleep(1000);
}

static long time_for_a_route(int timeout_ms)
{
	struct rdma_cm_id *id = cm_new_id("client", RDMA_PS_TCP);

	cm_resolve_addr(id, NULL, address_of_server(AF_INET));

	long started = clock_ms();

	CHECK_EQ(rdma_resolve_route(id, timeout_ms), 0);
	cm_expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	CHECK(!has_the_daemons_route(id));
	return clock_ms() - started;
}

/* Each byte would renew a time-out that was counted for each read. */
CASE(slow)
{
	ibacm_start(IBACM_UNIX, drip);
	clock_set_latency(80);
	CHECK_EQ(time_for_a_route(CM_TIMEOUT_MS), 1000);
}

CASE(silence_costs_less_than_the_callers_timeout)
{
	ibacm_start(IBACM_UNIX, stay_silent);
	clock_set_latency(CLOCK_NEVER);

	struct rdma_cm_id *id = cm_new_id("hasty", RDMA_PS_TCP);

	cm_resolve_addr(id, NULL, address_of_server(AF_INET));
	/* Newer kernels refuse a time-out of 0. */
	CHECK(!rdma_resolve_route(id, 0) || errno == EINVAL);
	CHECK_EQ(clock_waits(), 0);
	CHECK_EQ(time_for_a_route(400), 200);
	CHECK_EQ(time_for_a_route(400), 100);
}

static void answer_in_pieces(int client, struct ibacm_message *answer)
{
	const size_t cuts[] = { 0, 1, 7, IBACM_HEADER_LENGTH, 40, answer->length };

	for (size_t i = 1; i < sizeof(cuts) / sizeof(*cuts) && !client_left(client, 5); i++)
		ibacm_send(client, (char *)answer + cuts[i - 1], cuts[i] - cuts[i - 1]);
}

CASE(answer_in_pieces_is_used)
{
	ibacm_start(IBACM_UNIX, answer_in_pieces);
	expect_the_daemons_route();
}

enum garbage {
	NOTHING,
	HALF,
	NOISE,
	FLOOD,
	WRONG_VERSION,
	WRONG_OPCODE,
	LENGTH_ZERO,
	LENGTH_RAGGED,
	LENGTH_HUGE,
	NO_ENTRIES,
	NO_PATH,
	PATH_THE_KERNEL_REFUSES,
	PATH_TO_ELSEWHERE,
	PATH_WITHOUT_MTU,
	KINDS_OF_GARBAGE
};
static _Atomic enum garbage garbage;

static void answer_garbage(int client, struct ibacm_message *answer)
{
	size_t length = answer->length;

	switch (garbage) {
	case NOTHING:
		length = 0;
		break;
	case HALF:
		length /= 2;
		break;
	case NOISE:
		memset(answer, 0xa5, length);
		break;
	case FLOOD:
		memset(answer, 1, sizeof(*answer));
		while (!client_left(client, 0))
			ibacm_send(client, answer, sizeof(*answer));
		break;
	case WRONG_VERSION:
		answer->version = 9;
		break;
	case WRONG_OPCODE:
		answer->opcode = 2;
		break;
	case LENGTH_ZERO:
		answer->length = 0;
		break;
	case LENGTH_RAGGED:
		answer->length = --length;
		break;
	case LENGTH_HUGE:
		answer->length = IBACM_HEADER_LENGTH + 900 * sizeof(struct ibacm_entry);
		length = sizeof(*answer);
		break;
	case NO_ENTRIES:
		answer->length = length = IBACM_HEADER_LENGTH;
		break;
	case NO_PATH:
		answer->entries[0].type = 99;
		break;
	case PATH_TO_ELSEWHERE:
		answer->entries[0].path.dgid.raw[15] ^= 0x40;
		break;
	case PATH_WITHOUT_MTU:
		answer->entries[0].path.mtu = 0;
		break;
	default:
		answer->entries[0].flags = IBV_PATH_FLAG_ALTERNATE;
	}
	ibacm_send(client, answer, length);
	shutdown(client, SHUT_RDWR);
}

CASE(garbage)
{
	ibacm_start(IBACM_UNIX, answer_garbage);
	for (garbage = NOTHING; garbage < KINDS_OF_GARBAGE; garbage++) {
		if (garbage < PATH_THE_KERNEL_REFUSES)
			expect_the_kernels_route();
		else
			CHECK(!daemon_gives_the_route());
	}
	CHECK_EQ(ibacm_request_count(), KINDS_OF_GARBAGE + PATH_THE_KERNEL_REFUSES);
}

enum { AT_ONCE = 8, THREADS = AT_ONCE + 4 };

static atomic_int asked;
static atomic_bool is_released;

static void hold(int client, struct ibacm_message *answer)
{
	asked++;
	while (!is_released)
		usleep(1000);
	ibacm_answer(client, answer);
}

static void *resolve(void *unused)
{
	CHECK(daemon_gives_the_route());
	return unused;
}

CASE(a_waiting_thread_stalls_no_other)
{
	pthread_t waiting;

	ibacm_start(IBACM_UNIX, hold);
	CHECK_EQ(pthread_create(&waiting, NULL, resolve, NULL), 0);
	while (!asked)
		usleep(1000);
	ibacm_behave(ibacm_answer);
	CHECK(daemon_gives_the_route());
	is_released = true;
	CHECK_EQ(pthread_join(waiting, NULL), 0);
}

/* The daemon queues one connection at a time, and has room for only so many. */
CASE(many_threads_take_turns_and_are_all_served)
{
	pthread_t threads[THREADS];

	ibacm_start(IBACM_UNIX, hold);
	for (int i = 0; i < THREADS; i++)
		CHECK_EQ(pthread_create(&threads[i], NULL, resolve, NULL), 0);
	while (asked < AT_ONCE)
		usleep(1000);
	/* Gives the others time to ask out of turn; if they are slow, the case only shows less. */
	usleep(200000);
	CHECK_EQ(asked, AT_ONCE);
	is_released = true;
	for (int i = 0; i < THREADS; i++)
		CHECK_EQ(pthread_join(threads[i], NULL), 0);
}
