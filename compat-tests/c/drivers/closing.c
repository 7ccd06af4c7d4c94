/* The model's rules for a QP that has left RTS, seen through plain verbs. */
#include <poll.h>
#include <sys/wait.h>

#include "support/plain.h"

static bool has_event(struct ibv_cq *cq)
{
	struct ibv_cq *named;
	void *context;

	OK(fcntl(cq->channel->fd, F_SETFL, O_NONBLOCK));
	usleep(QUIET_MS * 1000);
	return !ibv_get_cq_event(cq->channel, &named, &context);
}

CASE(work_that_is_posted_in_the_error_state)
{
	struct rdma_cm_id *id = connected().client;
	int refusal = is("cxgb4") ? -EINVAL : is("erdma") ? -EIO : 0;

	OK(move_to(id, IBV_QPS_ERR));
	OK(ibv_req_notify_cq(id->send_cq, 0));
	CHECK_EQ(receive_word(id, 0), refusal);
	CHECK_EQ(send_word(id, 1, IBV_SEND_SIGNALED), refusal);
	CHECK_EQ(send_word(id, 2, IBV_SEND_SIGNALED), refusal);
	CHECK_EQ(driver_counts().refused_posts, refusal ? 3 : 0);
	if (refusal)
		return;
	if (is("bnxt_re"))
		CHECK(!has_event(id->send_cq));
	else
		WAIT_UNTIL(has_event(id->send_cq));
	expect_completion(id->send_cq, 1, IBV_WC_WR_FLUSH_ERR);
	if (is("irdma_roce") || is("irdma_iwarp"))
		CHECK(stays_empty(id->send_cq));
	else
		expect_completion(id->send_cq, 2, IBV_WC_WR_FLUSH_ERR);
}

CASE(a_software_flush_includes_sends_that_were_delivered)
{
	struct cm_pair pair = connected();

	OK(receive_word(pair.server, 0));
	OK(receive_word(pair.client, 0));
	OK(send_word(pair.client, 7, 0));
	expect_completion(pair.server->recv_cq, 0, IBV_WC_SUCCESS);
	OK(move_to(pair.client, IBV_QPS_ERR));
	expect_completion(pair.client->recv_cq, 0, IBV_WC_WR_FLUSH_ERR);
	if (is("cxgb4") || is("bnxt_re"))
		expect_completion(pair.client->send_cq, 7, IBV_WC_WR_FLUSH_ERR);
}

/* The peer has sent one message and closed. The id's event is left unread. */
static void check_work_after_the_fin(struct rdma_cm_id *id)
{
	expect_completion(id->recv_cq, 0, IBV_WC_SUCCESS);
	expect_completion(id->recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ(receive_word(id, 2), is("cxgb4") ? -EINVAL : 0);
	CHECK_EQ(send_word(id, 3, IBV_SEND_SIGNALED), is("cxgb4") ? -EINVAL : 0);
	CHECK(stays_empty(id->recv_cq) && stays_empty(id->send_cq));
}

static void send_and_close(struct rdma_cm_id *id)
{
	OK(send_word(id, 0, IBV_SEND_SIGNALED));
	expect_completion(id->send_cq, 0, IBV_WC_SUCCESS);
	OK(rdma_disconnect(id));
}

CASE(iwarp_the_peers_fin_closes_only_its_own_qp)
{
	struct cm_pair closed = connected(), before = connected_again(closed);

	OK(receive_word(closed.server, 0));
	OK(receive_word(closed.server, 1));
	send_and_close(closed.client);
	check_work_after_the_fin(closed.server);
	cm_expect(closed.server, RDMA_CM_EVENT_DISCONNECTED);

	struct cm_pair after = connected_again(closed);

	cm_send(before.client->qp, before.server->qp, NULL);
	cm_send(after.server->qp, after.client->qp, NULL);
}

CASE(iwarp_the_fin_may_come_from_another_process)
{
	struct sockaddr *address = address_of_server(AF_INET);
	int ready[2], status;
	char byte;

	OK(pipe(ready));

	pid_t child = fork();

	if (!child) {
		CHECK_EQ(read(ready[0], &byte, 1), 1);

		struct rdma_cm_id *client = cm_client(RDMA_PS_TCP, NULL, address);

		cm_create_qp(client);
		OK(rdma_connect(client, NULL));
		cm_expect(client, RDMA_CM_EVENT_ESTABLISHED);
		CHECK_EQ(read(ready[0], &byte, 1), 1);
		send_and_close(client);
		cm_expect(client, RDMA_CM_EVENT_DISCONNECTED);
		_exit(0);
	}

	struct rdma_cm_id *listener = cm_listen(RDMA_PS_TCP, address);

	CHECK_EQ(write(ready[1], "", 1), 1);

	struct rdma_cm_id *server = cm_take_request(listener);

	cm_create_qp(server);
	OK(receive_word(server, 0));
	OK(receive_word(server, 1));
	OK(rdma_accept(server, NULL));
	cm_expect(server, RDMA_CM_EVENT_ESTABLISHED);
	CHECK_EQ(write(ready[1], "", 1), 1);
	check_work_after_the_fin(server);
	CHECK(waitpid(child, &status, 0) == child && !status);
}

CASE(iwarp_the_event_shows_a_fin_that_flushes_nothing)
{
	struct cm_pair pair = connected();

	OK(rdma_disconnect(pair.client));
	CHECK_EQ(receive_word(pair.client, 0), is("cxgb4") ? -EINVAL : 0);
	cm_expect(pair.server, RDMA_CM_EVENT_DISCONNECTED);
	CHECK_EQ(receive_word(pair.server, 0), is("cxgb4") ? -EINVAL : 0);
}

CASE(iwarp_transitions_depend_on_the_connection)
{
	struct cm_pair pair = connected();
	struct ibv_qp_attr access = { .qp_access_flags = IBV_ACCESS_REMOTE_WRITE };

	CHECK_EQ(ibv_modify_qp(pair.client->qp, &access, IBV_QP_ACCESS_FLAGS), is("cxgb4") ? EIO : 0);
	CHECK_EQ(move_to(pair.client, IBV_QPS_INIT), is("erdma") ? 0 : EINVAL);
	OK(rdma_disconnect(pair.client));
	if (!is("cxgb4"))
		return;
	CHECK_EQ(move_to(pair.client, IBV_QPS_ERR), EINVAL);
	cm_expect(pair.server, RDMA_CM_EVENT_DISCONNECTED);
	CHECK_EQ(move_to(pair.server, IBV_QPS_SQD), EINVAL);
	OK(move_to(pair.server, IBV_QPS_ERR));
}
