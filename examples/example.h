/* What client.c and server.c share. All three are valid as C and as C++. */
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/rdma_verbs.h>

#define MESSAGE_SIZE 64

static void check(int failed, const char *call)
{
	if (failed) {
		perror(call);
		exit(1);
	}
}

/* A synchronous id for the command line's address, ready to listen (RAI_PASSIVE) or to connect. */
static struct rdma_cm_id *endpoint(int argc, char **argv, int flags)
{
	struct rdma_addrinfo hints, *address;
	struct ibv_qp_init_attr queues;
	struct rdma_cm_id *id;
	int error;

	if (argc != 3) {
		fprintf(stderr, "usage: %s ADDRESS PORT\n", argv[0]);
		exit(2);
	}
	memset(&hints, 0, sizeof(hints));
	hints.ai_flags = flags;
	hints.ai_port_space = RDMA_PS_TCP;
	error = rdma_getaddrinfo(argv[1], argv[2], &hints, &address);
	if (error) {
		fprintf(stderr, "rdma_getaddrinfo: %s\n",
			error == -1 ? strerror(errno) : gai_strerror(error));
		exit(1);
	}

	/* Room for one send and one receive. The library makes the completion queues. */
	memset(&queues, 0, sizeof(queues));
	queues.cap.max_send_wr = queues.cap.max_recv_wr = 1;
	queues.cap.max_send_sge = queues.cap.max_recv_sge = 1;
	check(rdma_create_ep(&id, address, NULL, &queues), "rdma_create_ep");
	rdma_freeaddrinfo(address);
	return id;
}

/* Waits for a request to complete. For a receive, it returns how many bytes came. */
static uint32_t complete(struct rdma_cm_id *id, int (*wait)(struct rdma_cm_id *, struct ibv_wc *))
{
	struct ibv_wc completion;

	check(wait(id, &completion) < 0, "waiting for a completion");
	if (completion.status != IBV_WC_SUCCESS) {
		fprintf(stderr, "a request failed: %s\n", ibv_wc_status_str(completion.status));
		exit(1);
	}
	return completion.byte_len;
}
