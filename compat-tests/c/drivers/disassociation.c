/* What plain verbs do once the kernel has taken the device away. */
#include <poll.h>

#include "support/plain.h"

#define CHECK_EIO(call) (errno = 0, CHECK(!(call) && errno == EIO))

CASE(the_kernel_says_eio_and_the_queues_say_nothing)
{
	struct cm_pair pair = connected();
	struct rdma_cm_id *id = pair.server;
	struct ibv_qp_init_attr attributes = cm_qp_attributes(IBV_QPT_RC);
	struct ibv_port_attr port;
	union ibv_gid gid;

	OK(receive_word(id, 0));
	OK(receive_word(id, 1));
	OK(ibv_req_notify_cq(id->recv_cq, 0));
	OK(send_word(pair.client, 0, 0));

	struct pollfd channel = { .fd = id->recv_cq_channel->fd, .events = POLLIN };

	CHECK_EQ(poll(&channel, 1, PATIENCE_MS), 1);
	driver_disassociate();

	attributes.send_cq = attributes.recv_cq = id->recv_cq;
	CHECK_EIO(ibv_alloc_pd(id->verbs));
	CHECK_EIO(ibv_reg_mr(id->pd, &gid, sizeof(gid), 0));
	CHECK_EIO(ibv_create_comp_channel(id->verbs));
	CHECK_EIO(ibv_create_cq(id->verbs, 1, NULL, NULL, 0));
	CHECK_EIO(ibv_create_qp(id->pd, &attributes));
	CHECK_EIO(ibv_create_ah(id->pd, &(struct ibv_ah_attr){ .port_num = 1 }));
	CHECK_ERRNO(ibv_query_gid(id->verbs, 1, 0, &gid), EIO);
	CHECK_EQ(ibv_query_port(id->verbs, 1, &port), EIO);
	CHECK_EQ(move_to(id, IBV_QPS_ERR), EIO);
	CHECK_EQ(ibv_destroy_qp(id->qp), EIO);
	CHECK_EQ(ibv_destroy_cq(id->recv_cq), EIO);
	CHECK_EQ(ibv_destroy_comp_channel(id->recv_cq_channel), EBUSY);

	/* What had completed can still be read. Nothing is flushed, and posts fill the queue. */
	expect_completion(id->recv_cq, 0, IBV_WC_SUCCESS);
	OK(ibv_req_notify_cq(id->recv_cq, 0));
	for (int i = 0; i < SENDS; i++)
		OK(send_word(id, i, IBV_SEND_SIGNALED));
	CHECK_EQ(send_word(id, 0, 0), ENOMEM);
	CHECK(stays_empty(id->recv_cq) && stays_empty(id->send_cq));

	for (int i = 0; i < 2; i++) {
		struct ibv_cq *cq;
		void *context;

		CHECK_EQ(poll(&channel, 1, PATIENCE_MS), 1);
		CHECK_EQ(channel.revents, expected()->late_flushes ? POLLIN : POLLERR);
		CHECK_ERRNO(ibv_get_cq_event(id->recv_cq_channel, &cq, &context), EIO);
	}
}
