#include "plain.h"

#include <sys/wait.h>

static const struct expected table[] = {
	{ "mlx5", 256, false, ENOMEM, ENOMEM, EINVAL, ENOMEM, 0, ENOMEM, false, false, false },
	{ "mlx4", 1024, false, ENOMEM, ENOMEM, ENOMEM, ENOMEM, 0, 0, false, false, false },
	{ "bnxt_re", 96, false, ENOMEM, ENOMEM, ENOMEM, ENOMEM, 0, 0, true, false, true },
	{ "irdma_roce", 101, false, ENOMEM, EINVAL, EINVAL, EINVAL, 0, 0, false, true, true },
	{ "hns", 32, true, ENOMEM, EINVAL, EINVAL, EINVAL, 0, EINVAL, false, false, false },
	{ "vmw_pvrdma", 0, true, ENOMEM, EINVAL, EINVAL, 0, 0, EINVAL, false, false, false },
	{ "cxgb4", 280, false, -ENOMEM, -EINVAL, -EINVAL, -EMSGSIZE, -EINVAL, 0, true, false, true },
	{ "irdma_iwarp", 48, false, ENOMEM, EINVAL, EINVAL, EINVAL, EINVAL, 0, false, true, true },
	{ "erdma", 96, false, -ENOMEM, -EINVAL, -EINVAL, -EINVAL, 0, 0, false, false, true },
};

const struct expected *expected(void)
{
	for (int i = 0; i < COUNT(table); i++)
		if (is(table[i].name))
			return &table[i];
	FAIL("nothing is expected of this personality");
}

bool is(const char *personality)
{
	return !strcmp(case_setting("COMPAT_PERSONALITY"), personality);
}

static struct cm_pair join(struct rdma_cm_id *listener)
{
	struct cm_pair pair = { .listener = listener };

	pair.client = cm_client(RDMA_PS_TCP, address_of_client(AF_INET), rdma_get_local_addr(listener));
	cm_request(&pair, NULL);
	cm_accept(&pair, NULL);
	return pair;
}

struct cm_pair connected(void)
{
	union address any_port = server_address(AF_INET);

	return join(cm_listen(RDMA_PS_TCP, &any_port.any));
}

struct cm_pair connected_again(struct cm_pair first)
{
	return join(first.listener);
}

struct ibv_sge *some_bytes(struct rdma_cm_id *id, uint32_t length)
{
	static char memory[256];
	static struct ibv_mr *region;
	static struct ibv_sge pieces[2];

	if (!region)
		CHECK(region = ibv_reg_mr(id->pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE));
	pieces[0] = pieces[1] = (struct ibv_sge){ (uintptr_t)memory, length, region->lkey };
	return pieces;
}

int try_send(struct rdma_cm_id *id, struct ibv_send_wr request)
{
	struct ibv_send_wr *refused = NULL;
	int error = ibv_post_send(id->qp, &request, &refused);

	CHECK(!error || refused == &request);
	return error;
}

int try_receive(struct rdma_cm_id *id, struct ibv_recv_wr request)
{
	struct ibv_recv_wr *refused = NULL;
	int error = ibv_post_recv(id->qp, &request, &refused);

	CHECK(!error || refused == &request);
	return error;
}

int send_word(struct rdma_cm_id *id, uint64_t wr_id, int flags)
{
	return try_send(id, (struct ibv_send_wr){ .wr_id = wr_id, .sg_list = some_bytes(id, 4), .num_sge = 1,
						  .opcode = IBV_WR_SEND, .send_flags = flags });
}

int receive_word(struct rdma_cm_id *id, uint64_t wr_id)
{
	return try_receive(id, (struct ibv_recv_wr){ wr_id, NULL, some_bytes(id, 256), 1 });
}

int move_to(struct rdma_cm_id *id, enum ibv_qp_state state)
{
	return ibv_modify_qp(id->qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE);
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc completion;

	WAIT_UNTIL(ibv_poll_cq(cq, 1, &completion) == 1);
	return completion;
}

void expect_completion(struct ibv_cq *cq, uint64_t wr_id, enum ibv_wc_status status)
{
	struct ibv_wc completion = next_completion(cq);

	CHECK_EQ(completion.wr_id, wr_id);
	CHECK_EQ(completion.status, status);
}

bool stays_empty(struct ibv_cq *cq)
{
	struct ibv_wc completion;

	for (int i = 0; i < 3; i++) {
		usleep(i ? QUIET_MS * 500 : 0);
		if (ibv_poll_cq(cq, 1, &completion))
			return false;
	}
	return true;
}

bool breaks_rule(void (*body)(void), const char *words)
{
	char message[512] = "";
	int ends[2], status;

	OK(pipe(ends));

	pid_t child = fork();

	if (!child) {
		dup2(ends[1], STDERR_FILENO);
		body();
		_exit(0);
	}
	close(ends[1]);
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK(read(ends[0], message, sizeof(message) - 1) >= 0);
	close(ends[0]);
	if (status && (WEXITSTATUS(status) != DRIVER_EXIT_BROKEN_RULE || !strstr(message, words)))
		FAIL("the child said: %s", message);
	return status;
}
