/* One connection cannot stall another. Slow calls are wrapped here, and wait for a bystander. */
#include <rdma/rdma_cma_abi.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "ibacm.h"
#include "slow_verbs.h"
#include "support/mock.h"

static struct pair bystander;
static int bystanders_set;
static atomic_bool is_watching, destroys_hang;
static atomic_int slow_calls, hung_destroys, notifies;

/* Only the library's own thread can make a set readable to the kernel. */
static void check_bystander_is_woken(void)
{
	static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
	struct pollfd set = { bystanders_set, POLLIN, 0 };

	pthread_mutex_lock(&turn);
	send_text(bystander.client, "x");
	CHECK_EQ(poll(&set, 1, PATIENCE_MS), 1);
	CHECK_EQ(receive_byte(bystander.server), 1);
	pthread_mutex_unlock(&turn);
}

static void slow_call(void)
{
	if (is_watching) {
		check_bystander_is_woken();
		slow_calls++;
	}
}

static void open_bystander(void)
{
	bystander = open_pair();
	bystanders_set = repoll_create(0);
	OK(repoll_ctl(bystanders_set, EPOLL_CTL_ADD, bystander.server,
		      &(struct epoll_event){ .events = EPOLLIN }));
}

#define IS_COMMAND(name, type) (length == sizeof(struct type) && *(uint32_t *)bytes == name)

ssize_t write(int fd, const void *bytes, size_t length)
{
	notifies += IS_COMMAND(UCMA_CMD_NOTIFY, ucma_abi_notify);
	if (IS_COMMAND(UCMA_CMD_DESTROY_ID, ucma_abi_destroy_id)) {
		slow_call();
		for (hung_destroys += destroys_hang; destroys_hang;)
			pause();
	}
	return syscall(SYS_write, fd, bytes, length);
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
	if (address.__sockaddr__->sa_family == AF_UNIX)
		slow_call();
	return syscall(SYS_connect, fd, address.__sockaddr__, size);
}

static int open_descriptors(void)
{
	int count = 0;

	for (int fd = 0; fd < 256; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

/* Runs `scene`, and waits until all that it has closed is freed. */
static void watch(void (*scene)(void), int least_calls)
{
	open_bystander();

	int before = open_descriptors();

	is_watching = true;
	scene();
	WAIT_UNTIL(open_descriptors() <= before && slow_calls >= least_calls);
	check_bystander_is_woken();
}

static void connect_and_close(void)
{
	struct pair pair = pair_of(bystander.listener, tcp_socket());

	CHECK(talks(pair.client, pair.server));
	OK(rclose(pair.client));
	OK(next_receive(pair.server));
	OK(rclose(pair.server));
}

CASE(not_by_the_control_verbs_of_a_connection)
{
	watch(connect_and_close, 2 * 14);
}

static void be_refused(void)
{
	int deaf = bound_socket(server_address(AF_INET), SOCK_STREAM), fd = tcp_socket();

	CHECK_ERRNO(connect_to(fd, local_name(deaf)), ECONNREFUSED);
	CHECK(!rclose(fd) && !rclose(deaf));
}

CASE(not_by_those_of_a_refused_connect)
{
	watch(be_refused, 8);
}

static void exchange_datagrams(void)
{
	int a = bound_socket(client_address(AF_INET), SOCK_DGRAM);
	int b = bound_socket(server_address(AF_INET), SOCK_DGRAM);

	for (int i = 0; i < 20 || slow_calls < 2 * 7; i++) {
		pass_datagram(a, b, 8);
		pass_datagram(b, a, 8);
	}
	CHECK(!rclose(a) && !rclose(b));
}

CASE(not_by_those_of_datagrams)
{
	watch(exchange_datagrams, 2 * 11);
}

static void map_on_the_bystander(void)
{
	static char buffer[64];

	CHECK(riomap(bystander.server, buffer, sizeof(buffer), PROT_NONE, 0, 0) == 0);
	OK(riounmap(bystander.server, buffer, sizeof(buffer)));
}

CASE(not_by_those_of_its_own_iomaps)
{
	watch(map_on_the_bystander, 2);
}

CASE(not_by_ibacm)
{
	ibacm_start(IBACM_UNIX, ibacm_answer);
	open_bystander();
	is_watching = true;
	connect_and_close();
	CHECK_EQ(ibacm_request_count(), 2);
}

CASE(not_by_ids_that_cannot_be_destroyed)
{
	enum { ROUNDS = 6 };

	open_bystander();
	destroys_hang = true;
	for (int i = 0; i < ROUNDS; i++) {
		connect_and_close();
		check_bystander_is_woken();
	}
	WAIT_UNTIL(hung_destroys == 2 * ROUNDS);
}

/* A notify and then a disconnect leave the kernel unable to destroy the id for a minute. */
CASE(not_by_a_bad_first_message)
{
	open_bystander();

	struct mock *mock = mock_client(bystander.listener);

	mock_connect_unconfirmed(mock);
	mock_message(mock, OP_RESERVED, 0);

	int fd = take(bystander.listener);

	CHECK_ERRNO(next_receive(fd), ECONNRESET);
	mock_confirm(mock);
	cm_expect(mock->id, RDMA_CM_EVENT_DISCONNECTED);
	OK(rclose(fd));
	check_bystander_is_woken();
	OK(notifies);
}

static atomic_bool has_faulted;

static void stay_in_the_fault(int number)
{
	for (has_faulted = number; true;)
		pause();
}

static long send_from_a_missing_page(int fd)
{
	return rsend(fd, mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 0);
}

/* As when the buffer is a mapping of a file on a server that is down. */
CASE(not_by_a_thread_that_is_stuck_inside_a_call)
{
	open_bystander();

	struct pair stuck = pair_of(bystander.listener, tcp_socket());

	signal(SIGSEGV, stay_in_the_fault);
	task_start(send_from_a_missing_page, stuck.server);
	WAIT_UNTIL(has_faulted);
	send_text(stuck.client, "x");
	for (int i = 0; i < 5; i++)
		check_bystander_is_woken();
	connect_and_close();
}

/* One such close waits for 5 s, so all of them in turn would outlast the case's time limit. */
CASE(closes_to_a_dead_host_share_one_wait)
{
	int clients[30];
	struct mock *mocks[COUNT(clients)];

	for (int i = 0; i < COUNT(clients); i++) {
		mock_accept(mocks[i] = mock_server(&clients[i]));
		CHECK(becomes(clients[i], POLLOUT));
		OK(rfcntl(clients[i], F_SETFL, 0));
	}
	for (int i = 0; i < COUNT(clients); i++) {
		mock_vanish(mocks[i]);
		send_text(clients[i], "x");
	}
	CHECK_LASTS(5000, OK(rclose(clients[0])));
	for (int i = 1; i < COUNT(clients); i++)
		OK(rclose(clients[i]));
}
