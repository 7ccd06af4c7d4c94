/* The floor under rsockets: writes with immediate data between two QPs, driven by one thread. */
#include <stdlib.h>

#include "cm.h"
#include "measure.h"

enum { MAX_WINDOW = 128, WINDOW_BYTES = 512 * 1024, TRIPS_IN_BATCH = 20, WINDOWS_IN_BATCH = 2 };

static struct rdma_cm_id *client, *server;
static struct ibv_mr *memory;
static int size, window;

static void post_receive(struct rdma_cm_id *id)
{
	struct ibv_recv_wr receive = { 0 }, *bad;

	CHECK_EQ(ibv_post_recv(id->qp, &receive, &bad), 0);
}

static void create_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attributes = cm_qp_attributes(IBV_QPT_RC);

	attributes.cap.max_send_wr = attributes.cap.max_recv_wr = 2 * MAX_WINDOW;
	CHECK_EQ(rdma_create_qp(id, NULL, &attributes), 0);
	for (int i = 0; i < MAX_WINDOW; i++)
		post_receive(id);
}

static void connect_pair(void)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);

	create_qp(client = pair.client);
	cm_request(&pair, NULL);
	create_qp(server = pair.server);
	cm_accept(&pair, NULL);
	CHECK((size = size_wanted()) > 0);
	memory = ibv_reg_mr(client->pd, calloc(2, size), 2 * size,
			    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	CHECK(memory);
}

static void await_completions(struct ibv_cq *cq, int count)
{
	struct ibv_wc completions[MAX_WINDOW];
	void *context;

	for (int armed = 0; count;) {
		int found = ibv_poll_cq(cq, count, completions);

		CHECK(found >= 0);
		for (int i = 0; i < found; i++)
			CHECK_EQ(completions[i].status, IBV_WC_SUCCESS);
		count -= found;
		if (found)
			continue;
		if (armed) {
			CHECK_EQ(ibv_get_cq_event(cq->channel, &cq, &context), 0);
			ibv_ack_cq_events(cq, 1);
		} else {
			CHECK_EQ(ibv_req_notify_cq(cq, 0), 0);
		}
		armed = !armed;
	}
}

static void transfer(struct rdma_cm_id *from, struct rdma_cm_id *to, int count)
{
	struct ibv_sge source = { (uintptr_t)memory->addr, size, memory->lkey };
	struct ibv_send_wr *bad, write = {
		.sg_list = &source, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
		.wr.rdma = { source.addr + size, memory->rkey },
	};

	for (int i = 1; i <= count; i++) {
		write.send_flags = i == count ? IBV_SEND_SIGNALED : 0;
		CHECK_EQ(ibv_post_send(from->qp, &write, &bad), 0);
	}
	await_completions(from->send_cq, 1);
	await_completions(to->recv_cq, count);
	for (int i = 0; i < count; i++)
		post_receive(to);
}

static void trip(void)
{
	transfer(client, server, 1);
	transfer(server, client, 1);
}

CASE(verbs_round_trip)
{
	connect_pair();
	report("us", measure(trip, TRIPS_IN_BATCH).elapsed_us);
}

static void send_window(void)
{
	transfer(client, server, window);
}

CASE(verbs_stream)
{
	connect_pair();
	window = WINDOW_BYTES / size < MAX_WINDOW ? WINDOW_BYTES / size : MAX_WINDOW;
	report("us", measure(send_window, WINDOWS_IN_BATCH).elapsed_us / window);
}
