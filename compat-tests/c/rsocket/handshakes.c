/* Peers that get the handshake wrong or never finish it. */
#include "support/mock.h"

static void check_exchange(struct mock *mock, int fd)
{
	mock_send_text(mock, "question");
	CHECK(receives(fd, "question"));
	send_text(fd, "answer");
	CHECK_EQ(mock_next_message(mock), 6);
	CHECK(!strcmp(mock->memory.buffer, "answer"));
	OK(rshutdown(fd, SHUT_WR));
	CHECK_EQ(mock_next_message(mock), (uint32_t)OP_CONTROL << 29 | CONTROL_SHUTDOWN);
	mock_message(mock, OP_CONTROL, CONTROL_DISCONNECT);
	OK(next_receive(fd));
}

CASE(a_correct_client_is_served)
{
	int listener = open_listener();
	struct mock *mock = mock_client(listener);

	check_exchange(mock, mock_join(mock, listener));
}

CASE(a_correct_server_is_reached)
{
	int client;
	struct mock *mock = mock_server(&client);

	mock_accept(mock);
	cm_expect(mock->id, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(becomes(client, POLLOUT));
	check_exchange(mock, client);
}

/* The listener rejects this handshake, and a client's connect fails on it. */
static void check_refused_by_both_ends(void (*spoil)(struct mock *mock))
{
	struct pair bystander = open_pair();
	struct mock *mock = mock_client(bystander.listener);
	int client;

	spoil(mock);
	CHECK(!mock_connect(mock));
	CHECK(stays_unreadable(bystander.listener));

	mock = mock_server(&client);
	spoil(mock);
	mock_accept(mock);
	CHECK(becomes(client, POLLERR | POLLHUP));

	int error = pending_error(client);

	CHECK(error == ECONNRESET || error == ECONNREFUSED || error == EPROTO);
	CHECK(talks(bystander.client, bystander.server));
	bystander = pair_of(bystander.listener, tcp_socket());
	CHECK(talks(bystander.client, bystander.server));
}

#define BAD_HANDSHAKE(name, change)                   \
	static void spoil_##name(struct mock *mock)   \
	{                                             \
		change;                               \
	}                                             \
	CASE(name##_is_refused)                       \
	{                                             \
		check_refused_by_both_ends(spoil_##name); \
	}

BAD_HANDSHAKE(no_handshake, mock->hello_length = 0)
BAD_HANDSHAKE(a_handshake_of_one_byte, mock->hello_length = 1)
BAD_HANDSHAKE(half_a_handshake, mock->hello_length = sizeof(mock->hello) / 2)
BAD_HANDSHAKE(another_protocol, strcpy((char *)&mock->hello, "GET /index.html HTTP/1.1\r\nHost: a\r\n\r\n"))
BAD_HANDSHAKE(a_later_version, mock->hello.version = 2)
BAD_HANDSHAKE(a_peer_with_no_credits, mock->hello.credits = 0)
BAD_HANDSHAKE(a_peer_with_no_slots, mock->hello.slots.length = 0)
BAD_HANDSHAKE(a_slot_table_that_wraps_around, mock->hello.slots.address = UINT64_MAX)
BAD_HANDSHAKE(a_buffer_that_wraps_around, mock->hello.buffer.address = UINT64_MAX)

static struct rdma_cm_id *connect_halfway(int listener)
{
	struct rdma_cm_id *id = mock_request_halfway(mock_client(listener), listener);

	cm_expect(id, RDMA_CM_EVENT_CONNECT_RESPONSE);
	return id;
}

static void check_client_is_served(int listener)
{
	struct pair pair = pair_of(listener, tcp_socket());

	CHECK(same_address(peer_name(pair.server), local_name(pair.client)));
	CHECK(talks(pair.client, pair.server));
}

CASE(half_open_clients_do_not_hold_up_the_listener)
{
	int listener = open_listener();

	for (int i = 0; i < 3; i++)
		connect_halfway(listener);
	check_client_is_served(listener);
	OK(rclose(listener));
}

CASE(clients_that_give_up_halfway_free_the_backlog)
{
	int listener = bound_socket(server_address(AF_INET), SOCK_STREAM);

	OK(rlisten(listener, 2));
	for (int i = 0; i < 5; i++) {
		cm_free_id(connect_halfway(listener));
		check_client_is_served(listener);
	}
}

/* Connects `client` while the server has a connection with the number that its QP will get. */
static void connect_with_a_stale_number(int listener, int client)
{
	struct mock *lender = mock_client(listener);
	/* Soft-RoCE counts up, and the server's QP comes between. */
	struct rdma_cm_id *earlier = mock_request_as(lender, listener, lender->id->qp->qp_num + 2);

	cm_expect(earlier, RDMA_CM_EVENT_CONNECT_RESPONSE);
	OK(rdma_establish(earlier));
	take(listener);
	CHECK(talks(client, pair_of(listener, client).server));
	/* This shows that the kernel took it for stale. */
	cm_expect(earlier, RDMA_CM_EVENT_DISCONNECTED);
}

CASE(a_reused_qp_number_fails_no_connect)
{
	require_packet_counter();

	int listener = open_listener(), bound = bound_socket(server_address(AF_INET), SOCK_STREAM);
	union address name = local_name(bound);

	connect_with_a_stale_number(listener, tcp_socket());
	connect_with_a_stale_number(listener, bound);
	CHECK(same_address(local_name(bound), name));
}

CASE(a_server_that_never_answers_holds_up_nothing)
{
	int client;
	struct mock *mock = mock_server(&client);
	union address target = { .any = *rdma_get_local_addr(mock->id) };
	struct pair bystander = open_pair();

	CHECK(talks(bystander.client, bystander.server));
	CHECK_ERRNO(connect_to(client, target), EALREADY);
	CHECK_ERRNO(rsend(client, "x", 1, 0), EAGAIN);
	OK(poll_one(client, POLL_ALL, 0));
	OK(rclose(client));
}

static union address unanswered;

static long connect_unanswered(int fd)
{
	return connect_to(fd, unanswered);
}

CASE(a_blocked_connect_ends_as_tcps_does)
{
	int timed = tcp_socket(), stopped = tcp_socket();

	unanswered = server_address(AF_INET);

	struct rdma_cm_id *listener = cm_listen(RDMA_PS_TCP, &unanswered.any);

	unanswered.in.sin_port = rdma_get_src_port(listener);
	set_timeout(timed, SO_SNDTIMEO, 150);
	CHECK_LASTS(150, CHECK_ERRNO(connect_unanswered(timed), EINPROGRESS));
	CHECK_ERRNO(task_interrupt(task_block(connect_unanswered, tcp_socket()), 0), EINTR);
	task_cancel(task_block(connect_unanswered, tcp_socket()));

	struct task *connector = task_block(connect_unanswered, stopped);

	/* The thread may have been seen asleep before the attempt began. */
	WAIT_UNTIL(!rshutdown(stopped, SHUT_RDWR));
	CHECK_ERRNO(task_finish(connector), ECONNRESET);
}
