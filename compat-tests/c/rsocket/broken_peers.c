/* Peers that connect properly, then break the protocol or fall silent. */
#include "support/mock.h"

/* The mock's connection is `fd`; the bystander shares its listener. */
struct scene {
	struct pair bystander;
	struct mock *mock;
	int fd;
};

static struct scene connect_mock(void)
{
	struct scene scene = { .bystander = open_pair() };

	scene.mock = mock_client(scene.bystander.listener);
	scene.fd = mock_join(scene.mock, scene.bystander.listener);
	return scene;
}

static void check_others_go_on(struct scene scene)
{
	struct pair later = pair_of(scene.bystander.listener, tcp_socket());

	CHECK(talks(scene.bystander.client, scene.bystander.server));
	CHECK(talks(later.client, later.server));
}

static void check_only_it_is_reset(struct scene scene)
{
	CHECK(becomes(scene.fd, POLLERR | POLLHUP));
	CHECK_EQ(pending_error(scene.fd), ECONNRESET);
	CHECK_ERRNO(rsend(scene.fd, "x", 1, MSG_NOSIGNAL), EPIPE);
	OK(rclose(scene.fd));
	cm_expect(scene.mock->id, RDMA_CM_EVENT_DISCONNECTED);
	check_others_go_on(scene);
}

static void check_message_resets(enum operation operation, uint32_t value)
{
	struct scene scene = connect_mock();
	struct task *reader = task_block(poll_for_input, scene.fd);

	mock_message(scene.mock, operation, value);
	CHECK(task_finish(reader) > 0);
	check_only_it_is_reset(scene);
}

CASE(an_enormous_length_resets)
{
	check_message_resets(OP_DATA, LARGEST_VALUE);
}

CASE(an_operation_that_is_never_sent_resets)
{
	check_message_resets(OP_UNSENT, 1);
}

CASE(a_reserved_operation_resets)
{
	check_message_resets(OP_RESERVED, 1);
}

CASE(an_iomap_index_beyond_the_table_resets)
{
	check_message_resets(OP_IOMAP, 0xffff);
}

CASE(lengths_that_add_up_to_more_than_the_buffer_reset)
{
	struct scene scene = connect_mock();
	uint32_t size = scene.mock->their_buffer.length;

	for (uint32_t told = 0; told <= (uint32_t)get_option(scene.fd, SOL_SOCKET, SO_RCVBUF); told += size)
		mock_message(scene.mock, OP_DATA, size);
	check_only_it_is_reset(scene);
}

CASE(credits_below_what_was_already_sent_reset)
{
	struct scene scene = connect_mock();

	for (int i = 0; i < 3; i++) {
		send_text(scene.fd, "x");
		CHECK_EQ(mock_next_message(scene.mock), 1);
	}
	mock_message(scene.mock, OP_CREDITS, 2);
	check_only_it_is_reset(scene);
}

CASE(a_write_outside_the_buffer_resets)
{
	struct scene scene = connect_mock();
	struct window target = scene.mock->their_buffer;

	target.address += 1ULL << 40;
	target.length = 4;
	mock_write(scene.mock, target, "oops", OP_DATA, 4);
	check_only_it_is_reset(scene);
}

/* Announces `next` as the second buffer, which the rsocket must use after the first. */
static void check_next_buffer_resets(struct scene scene, struct window next)
{
	struct window slot = scene.mock->their_slots;

	slot.address += sizeof(next);
	slot.length = sizeof(next);
	mock_write(scene.mock, slot, &next, OP_CREDITS, MOCK_CREDITS);
	CHECK(task_finish(task_start(send_until_error, scene.fd)) == -1 && errno == ECONNRESET);
	OK(rclose(scene.fd));
	check_others_go_on(scene);
}

CASE(a_buffer_with_a_false_key_resets)
{
	struct scene scene = connect_mock();

	check_next_buffer_resets(scene, (struct window){ (uintptr_t)scene.mock->memory.buffer,
							 ~scene.mock->region->rkey, MOCK_BUFFER });
}

CASE(a_buffer_that_wraps_around_resets)
{
	struct scene scene = connect_mock();

	check_next_buffer_resets(scene, (struct window){ UINT64_MAX, scene.mock->region->rkey,
							 UINT32_MAX });
}

CASE(an_empty_message_is_not_the_end_of_the_stream)
{
	struct scene scene = connect_mock();

	mock_message(scene.mock, OP_DATA, 0);
	mock_send_text(scene.mock, "x");

	long result = next_receive(scene.fd);

	CHECK(result == 1 || (result == -1 && errno == ECONNRESET));
	check_others_go_on(scene);
}

CASE(data_after_the_end_is_never_delivered)
{
	struct scene scene = connect_mock();

	mock_message(scene.mock, OP_CONTROL, CONTROL_SHUTDOWN);
	mock_send_text(scene.mock, "late");
	CHECK(is_cut_off(scene.fd) && is_cut_off(scene.fd));
	check_others_go_on(scene);
}

CASE(a_length_without_a_write_reveals_no_earlier_data)
{
	int listener = open_listener();
	char received[1000], zeroes[sizeof(received)] = { 0 };

	for (int i = 0; i < 3; i++) {
		struct pair earlier = pair_of(listener, tcp_socket());

		CHECK(receives_pattern(earlier.server, fill(earlier.client)));
		OK(rclose(earlier.client));
		OK(next_receive(earlier.server));
		OK(rclose(earlier.server));
	}

	struct mock *mock = mock_client(listener);
	int fd = mock_join(mock, listener);

	mock_message(mock, OP_DATA, sizeof(received));

	ssize_t got = rrecv(fd, received, sizeof(received), 0);

	CHECK(got > 0 ? !memcmp(received, zeroes, got) : got == -1 && errno == ECONNRESET);
}

CASE(an_earlier_peers_key_opens_no_later_buffer)
{
	struct scene scene = connect_mock();
	struct window old = scene.mock->their_buffer;

	mock_message(scene.mock, OP_CONTROL, CONTROL_DISCONNECT);
	OK(next_receive(scene.fd));
	OK(rclose(scene.fd));
	cm_expect(scene.mock->id, RDMA_CM_EVENT_DISCONNECTED);
	OK(rdma_disconnect(scene.mock->id));

	struct mock *later = mock_client(scene.bystander.listener);

	mock_join(later, scene.bystander.listener);
	CHECK(later->their_buffer.key != old.key);
}

CASE(a_peer_that_gives_no_more_room_blocks_only_its_own_writer)
{
	struct scene scene = connect_mock();

	fill(scene.fd);
	check_others_go_on(scene);
	OK(task_finish(task_start(close_socket, scene.fd)));
}

static void check_loss_is_noticed(struct scene scene)
{
	CHECK(next_receive(scene.fd) == -1 && (errno == ETIMEDOUT || errno == ECONNRESET));
	check_others_go_on(scene);
}

CASE(a_send_notices_a_peer_that_vanished)
{
	struct scene scene = connect_mock();

	mock_vanish(scene.mock);
	send_text(scene.fd, "x");
	check_loss_is_noticed(scene);
}

CASE(keepalive_notices_a_peer_that_vanished)
{
	struct scene scene = connect_mock();

	mock_vanish(scene.mock);
	keep_alive_each_second(scene.fd);
	check_loss_is_noticed(scene);
}

/* An rsocket client asks for seven retries, which Soft-RoCE takes for no limit. */
CASE(keepalive_gives_up_where_the_device_would_not)
{
	int client;
	struct mock *mock = mock_server(&client);

	mock_accept(mock);
	CHECK(becomes(client, POLLOUT));
	mock_vanish(mock);
	keep_alive_each_second(client);
	OK(set_option(client, IPPROTO_TCP, TCP_KEEPCNT, 1));
	CHECK(becomes(client, POLLERR));
	CHECK_EQ(pending_error(client), ETIMEDOUT);
}

CASE(a_user_timeout_gives_up_where_the_device_would_not)
{
	int client;
	struct mock *mock = mock_server(&client);

	mock_accept(mock);
	CHECK(becomes(client, POLLOUT));
	OK(set_option(client, IPPROTO_TCP, TCP_USER_TIMEOUT, 200));
	mock_vanish(mock);
	/* With nothing to deliver, there is nothing to time. */
	OK(poll_one(client, 0, 500));
	send_text(client, "x");
	CHECK(becomes(client, POLLERR));
	CHECK_EQ(pending_error(client), ETIMEDOUT);
}

CASE(keepalive_probes_repeat_unseen_by_either_program)
{
	struct pair pair = open_pair();

	require_packet_counter();
	CHECK(talks(pair.client, pair.server) && stays_unreadable(pair.server));

	long before = rdma_packets();

	keep_alive_each_second(pair.client);
	/* Two probes, each with its acknowledgement. */
	WAIT_UNTIL(rdma_packets() >= before + 4);
	CHECK(stays_unreadable(pair.client) && stays_unreadable(pair.server));
	CHECK(talks(pair.client, pair.server));
}

CASE(close_returns_after_the_peer_vanished)
{
	struct scene scene = connect_mock();

	mock_vanish(scene.mock);
	send_text(scene.fd, "x");
	OK(task_finish(task_start(close_socket, scene.fd)));
}
