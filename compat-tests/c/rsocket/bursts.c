/* Many clients at once: quick, slow, and those that never confirm. */
#include "container.h"
#include "said.h"
#include "support/mock.h"
#include "support/process.h"

/* The listener's own figures. */
enum { SILENT_AFTER_MS = 1000, MAX_SILENT = 64, SMALL_BUFFER = 2048 };

static int small_socket(int flags)
{
	int fd = new_socket(AF_INET, SOCK_STREAM | flags);

	OK(set_option(fd, SOL_SOCKET, SO_RCVBUF, SMALL_BUFFER));
	OK(set_option(fd, SOL_SOCKET, SO_SNDBUF, SMALL_BUFFER));
	return fd;
}

static int listen_with(int fd, int backlog)
{
	OK(bind_to(fd, server_address(AF_INET)));
	OK(rlisten(fd, backlog));
	return fd;
}

enum { BURST = 2000 };

static long greet_each(int listener)
{
	for (int i = 0; i < BURST; i++)
		send_text(raccept(listener, NULL, NULL), "!");
	return 0;
}

CASE(two_thousand_connects_at_once_are_all_served)
{
	static int clients[BURST];

	allow_descriptors(5 * BURST);

	int listener = listen_with(small_socket(0), 4096);
	struct task *server = task_start(greet_each, listener);

	for (int i = 0; i < BURST; i++)
		CHECK_ERRNO(connect_to(clients[i] = small_socket(SOCK_NONBLOCK), local_name(listener)),
			    EINPROGRESS);
	for (int i = 0; i < BURST; i++) {
		CHECK_EQ(poll_for_input(clients[i]), POLLIN);
		CHECK_EQ(receive_byte(clients[i]), 1);
	}
	OK(task_finish(server));
}

CASE(slow_clients_within_the_backlog_are_all_served)
{
	struct rdma_cm_id *slow[MAX_SILENT + 16];
	int listener = listen_with(small_socket(0), COUNT(slow));
	struct mock *lender = mock_client(listener);

	for (int i = 0; i < COUNT(slow); i++)
		cm_expect(slow[i] = mock_request_halfway(lender, listener), RDMA_CM_EVENT_CONNECT_RESPONSE);
	OK(poll(NULL, 0, SILENT_AFTER_MS + 100));
	pair_of(listener, tcp_socket());
	for (int i = 0; i < COUNT(slow); i++) {
		OK(rdma_establish(slow[i]));
		CHECK_EQ(peer_name(take(listener)).in.sin_port, rdma_get_src_port(slow[i]));
	}
}

CASE(silent_clients_are_bounded_and_lock_nobody_out)
{
	enum { BACKLOG = 31, SILENT = 3 * MAX_SILENT };

	said_start("warn");

	int listener = listen_with(tcp_socket(), BACKLOG);
	struct mock *lender = mock_client(listener);
	long before = status_field("VmPin:");

	cm_expect(mock_request_halfway(lender, listener), RDMA_CM_EVENT_CONNECT_RESPONSE);

	long each = status_field("VmPin:") - before;

	for (int i = 0; i < SILENT; i++)
		mock_request_halfway(lender, listener);
	WAIT_UNTIL(strstr(said_text(), "64 clients that did not confirm"));

	struct pair pair = pair_of(listener, tcp_socket());

	CHECK(each > 0 && talks(pair.client, pair.server));
	WAIT_UNTIL(status_field("VmPin:") - before <= (BACKLOG + 1 + MAX_SILENT + 2) * each);
}

/* The honest client's own memory must not be what runs short. */
static void talk(int fd)
{
	send_text(fd, "ping");
}

CASE(silent_clients_give_way_when_locked_memory_runs_short)
{
	struct peer honest = peer_fork(talk);

	said_start("warn");
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 400 << 10, 400 << 10 }));
	container_enter();

	int listener = listen_with(tcp_socket(), 128);
	union address target = local_name(listener);
	struct mock *lender = mock_client(listener);

	for (int i = 0; i < 20; i++)
		mock_request_halfway(lender, listener);
	WAIT_UNTIL(strstr(said_text(), "more bytes of locked memory"));
	CHECK_EQ(write(honest.orders, &target, sizeof(target)), sizeof(target));
	CHECK(receives(take(listener), "ping"));
}

CASE(a_message_confirms_a_client_whose_confirmation_is_lost)
{
	int listener = open_listener();
	struct mock *mock = mock_client(listener);

	mock_connect_unconfirmed(mock);
	CHECK(stays_unreadable(listener));
	mock_send_text(mock, "early");

	int fd = take(listener);

	CHECK(receives(fd, "early"));
	send_text(fd, "answer");
	CHECK_EQ(mock_next_message(mock), 6);
}

CASE(clients_are_accepted_in_the_order_in_which_they_connected)
{
	int listener = open_listener(), clients[12];

	for (int i = 0; i < COUNT(clients); i++)
		clients[i] = dial(local_name(listener));
	for (int i = 0; i < COUNT(clients); i++)
		CHECK(same_address(peer_name(take(listener)), local_name(clients[i])));
}
