/* The model's rules for making QPs and posting work, seen through plain verbs. */
#include "support/plain.h"

CASE(queues_hold_exactly_what_was_asked_for)
{
	struct cm_pair pair = connected();
	struct ibv_recv_wr chain[2] = { { 8, &chain[1], some_bytes(pair.server, 4), 1 } }, *refused;

	CHECK_EQ(cm_query_qp(pair.client->qp).cap.max_send_wr, SENDS);
	CHECK_EQ(pair.client->recv_cq->cqe, RECEIVES);
	for (int i = 0; i < RECEIVES - 1; i++)
		OK(receive_word(pair.server, i));
	chain[1] = (struct ibv_recv_wr){ 9, NULL, chain[0].sg_list, 1 };
	CHECK_EQ(ibv_post_recv(pair.server->qp, chain, &refused), expected()->queue_full);
	CHECK(refused == &chain[1]);

	for (int i = 0; i < SENDS; i++)
		OK(send_word(pair.client, i, i == 2 ? IBV_SEND_SIGNALED : 0));
	for (int i = 0; i < SENDS; i++)
		expect_completion(pair.server->recv_cq, i, IBV_WC_SUCCESS);
	/* All five have arrived, but only a poll frees slots, and only up to its completion's. */
	CHECK_EQ(send_word(pair.client, 5, 0), expected()->queue_full);
	expect_completion(pair.client->send_cq, 2, IBV_WC_SUCCESS);
	for (int i = 0; i < 3; i++)
		OK(send_word(pair.client, 5 + i, 0));
	CHECK_EQ(send_word(pair.client, 8, 0), expected()->queue_full);
	CHECK_EQ(driver_counts().sends, 8);
}

static struct cm_pair connected_with(struct ibv_qp_init_attr *attributes)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);

	if (attributes->sq_sig_all)
		CHECK(attributes->send_cq = ibv_create_cq(pair.client->verbs, 2, NULL, NULL, 0));
	OK(rdma_create_qp(pair.client, NULL, attributes));
	cm_request(&pair, NULL);
	cm_accept(&pair, NULL);
	return pair;
}

static void complete_three_in_a_cq_of_two(void)
{
	struct ibv_qp_init_attr attributes = cm_qp_attributes(IBV_QPT_RC);

	attributes.sq_sig_all = 1;

	struct cm_pair pair = connected_with(&attributes);

	for (int i = 0; i < 3; i++) {
		OK(receive_word(pair.server, i));
		OK(send_word(pair.client, i, 0));
	}
	WAIT_UNTIL(ibv_poll_cq(attributes.send_cq, 0, NULL));
}

CASE(an_overrun_cq_is_fatal)
{
	CHECK(breaks_rule(complete_three_in_a_cq_of_two, "overrun"));
}

static void send_inline_data(void)
{
	struct ibv_qp_init_attr attributes = cm_qp_attributes(IBV_QPT_RC);
	struct rdma_cm_id *id = cm_client(RDMA_PS_TCP, NULL, address_of_server(AF_INET));
	int limit = expected()->max_inline, granted = limit < 64 ? limit : 64;

	attributes.cap.max_inline_data = limit + 1;
	if (expected()->clamps_inline) {
		OK(rdma_create_qp(id, NULL, &attributes));
		CHECK_EQ(attributes.cap.max_inline_data, limit);
	} else {
		CHECK_ERRNO(rdma_create_qp(id, NULL, &attributes), EINVAL);
	}

	attributes = cm_qp_attributes(IBV_QPT_RC);
	attributes.cap.max_inline_data = granted;

	struct cm_pair pair = connected_with(&attributes);

	OK(receive_word(pair.server, 0));

	struct ibv_send_wr request = { .sg_list = some_bytes(pair.client, granted), .num_sge = granted > 0,
				       .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE };

	CHECK_EQ(attributes.cap.max_inline_data, granted);
	OK(try_send(pair.client, request));
	CHECK_EQ(next_completion(pair.server->recv_cq).byte_len, granted);
	request.sg_list = some_bytes(pair.client, granted + 1);
	request.num_sge = 1;
	CHECK_EQ(try_send(pair.client, request), expected()->inline_length);
}

CASE(inline_data_has_a_limit)
{
	CHECK_EQ(breaks_rule(send_inline_data, "does not copy inline"), is("vmw_pvrdma"));
}

CASE(each_provider_has_its_own_error_codes)
{
	struct cm_pair pair = connected();
	struct ibv_sge *pieces = some_bytes(pair.client, 4);
	struct ibv_send_wr send = { .sg_list = pieces, .num_sge = 2, .opcode = IBV_WR_SEND };

	CHECK_EQ(try_send(pair.client, send), expected()->send_sges);
	CHECK_EQ(try_receive(pair.client, (struct ibv_recv_wr){ 0, NULL, pieces, 2 }), expected()->receive_sges);
	send.num_sge = 1;
	send.opcode = IBV_WR_SEND_WITH_IMM;
	if (expected()->send_with_imm)
		CHECK_EQ(try_send(pair.client, send), expected()->send_with_imm);
	send.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
	send.sg_list = some_bytes(pair.client, 8);
	if (is("irdma_roce"))
		CHECK_EQ(try_send(pair.client, send), EINVAL);

	struct rdma_cm_id *id = cm_client(RDMA_PS_TCP, NULL, address_of_server(AF_INET));
	struct ibv_qp_init_attr attributes = cm_qp_attributes(IBV_QPT_RC);

	attributes.cap.max_recv_sge = 2;
	CHECK_EQ(rdma_create_qp(id, NULL, &attributes), is("erdma") ? -1 : 0);
}

static struct rdma_cm_id *unconnected(void)
{
	struct rdma_cm_id *id = cm_client(RDMA_PS_TCP, NULL, address_of_server(AF_INET));

	cm_create_qp(id);
	return id;
}

static void send_before_connecting(void)
{
	CHECK_EQ(send_word(unconnected(), 0, 0), expected()->early_send);
}

CASE(a_send_must_wait_for_rts)
{
	CHECK_EQ(breaks_rule(send_before_connecting, "waits for RTS"), !expected()->early_send);
}

static void receive_into_an_empty_sge(void)
{
	struct rdma_cm_id *id = unconnected();

	try_receive(id, (struct ibv_recv_wr){ 0, NULL, some_bytes(id, 0), 1 });
}

static void receive_with_an_unused_sge(void)
{
	struct rdma_cm_id *id = unconnected();

	try_receive(id, (struct ibv_recv_wr){ 0, NULL, some_bytes(id, 4), 0 });
}

CASE(empty_receives_have_traps)
{
	CHECK_EQ(breaks_rule(receive_into_an_empty_sge, "empty SGE"), is("mlx4"));
	CHECK_EQ(breaks_rule(receive_with_an_unused_sge, "first SGE"), is("irdma_roce") || is("irdma_iwarp"));
}

static void write_nothing_twice(void)
{
	struct ibv_send_wr second = { .opcode = IBV_WR_RDMA_WRITE, .wr.rdma.rkey = 1 }, first = second;

	first.next = &second;
	OK(try_send(connected().client, first));
}

static void write_nothing_with_no_key(void)
{
	OK(try_send(connected().client, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE }));
}

CASE(empty_writes_have_traps)
{
	CHECK_EQ(breaks_rule(write_nothing_twice, "null sg_list"), is("cxgb4"));
	CHECK_EQ(breaks_rule(write_nothing_with_no_key, "key 0"), is("cxgb4"));
}
