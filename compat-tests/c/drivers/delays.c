/* Slow control verbs and late completions. Only lower bounds are checked. */
#include <poll.h>

#include "support/plain.h"

CASE(control_verbs_take_as_long_as_they_are_told)
{
	enum { DELAY_MS = 50 };

	if (atoi(getenv("COMPAT_CONTROL_DELAY_MS") ?: "0") != DELAY_MS) {
		OK(setenv("COMPAT_CONTROL_DELAY_MS", "50", 1));
		OK(execl("/proc/self/exe", "delays", "control_verbs_take_as_long_as_they_are_told", NULL));
	}

	struct rdma_cm_id *id = cm_client(RDMA_PS_TCP, NULL, address_of_server(AF_INET));
	struct ibv_qp_init_attr attributes = cm_qp_attributes(IBV_QPT_RC);
	struct ibv_cq *cq;

	CHECK_LASTS(DELAY_MS, CHECK(cq = ibv_create_cq(id->verbs, 16, NULL, NULL, 0)));
	attributes.send_cq = attributes.recv_cq = cq;
	CHECK_LASTS(2 * DELAY_MS, OK(rdma_create_qp(id, NULL, &attributes)));
	CHECK_LASTS(DELAY_MS, some_bytes(id, 1));
	CHECK_LASTS(DELAY_MS, OK(move_to(id, IBV_QPS_ERR)));
	CHECK_LASTS(DELAY_MS, rdma_destroy_qp(id));
	CHECK_LASTS(DELAY_MS, OK(ibv_destroy_cq(cq)));
}

/* The first poll finds nothing if it is late, and the event never comes before it. */
static void check_arrival(struct ibv_cq *cq, bool is_late, enum ibv_wc_status status)
{
	struct ibv_wc completion;
	struct ibv_cq *named;
	void *context;

	usleep(QUIET_MS * 1000);
	if (is_late)
		CHECK_EQ(ibv_poll_cq(cq, 1, &completion), 0);
	CHECK_EQ(poll(&(struct pollfd){ .fd = cq->channel->fd, .events = POLLIN }, 1, PATIENCE_MS), 1);
	OK(ibv_get_cq_event(cq->channel, &named, &context));
	CHECK(named == cq && context == cq->cq_context);
	ibv_ack_cq_events(cq, 1);
	CHECK_EQ(ibv_poll_cq(cq, 1, &completion), 1);
	CHECK_EQ(completion.status, status);
	/* A failed completion says nothing of its kind. */
	CHECK_EQ(completion.opcode == IBV_WC_SEND || completion.opcode == IBV_WC_RECV, !status);
}

CASE(completions_and_their_events_come_late)
{
	struct cm_pair pair = connected();

	OK(receive_word(pair.server, 0));
	OK(receive_word(pair.server, 1));
	OK(ibv_req_notify_cq(pair.client->send_cq, 0));
	OK(ibv_req_notify_cq(pair.server->recv_cq, 0));
	OK(send_word(pair.client, 0, IBV_SEND_SIGNALED));
	check_arrival(pair.server->recv_cq, expected()->late_receives, IBV_WC_SUCCESS);
	check_arrival(pair.client->send_cq, expected()->late_sends, IBV_WC_SUCCESS);
	OK(ibv_req_notify_cq(pair.server->recv_cq, 0));
	OK(move_to(pair.server, IBV_QPS_ERR));
	check_arrival(pair.server->recv_cq, expected()->late_flushes, IBV_WC_WR_FLUSH_ERR);
	cm_free_ends(&pair);
}

CASE(what_arrived_is_in_the_cq_when_the_disconnect_is_reported)
{
	struct cm_pair pair = connected();
	struct ibv_wc completions[2];

	OK(receive_word(pair.server, 0));
	OK(receive_word(pair.server, 1));
	OK(send_word(pair.client, 0, IBV_SEND_SIGNALED));
	expect_completion(pair.client->send_cq, 0, IBV_WC_SUCCESS);
	OK(rdma_disconnect(pair.client));
	cm_expect(pair.server, RDMA_CM_EVENT_DISCONNECTED);

	int count = ibv_poll_cq(pair.server->recv_cq, 2, completions);

	CHECK(count >= (is("cxgb4") ? 2 : 1));
	CHECK_EQ(completions[0].status, IBV_WC_SUCCESS);
}
