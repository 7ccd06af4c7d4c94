/*
 * Answers one message from client.c, then exits.
 *
 *     cc -o server server.c $(pkg-config --cflags --libs librdmacm)
 *     ./server 192.0.2.1 7471
 *
 * The address must be that of an RDMA interface. RDMACM_LOG=warn explains any failure.
 */
#include "example.h"

int main(int argc, char **argv)
{
	struct rdma_cm_id *listener = endpoint(argc, argv, RAI_PASSIVE), *id;
	char message[MESSAGE_SIZE];
	struct ibv_mr *region;
	uint32_t length;

	check(rdma_listen(listener, 1), "rdma_listen");
	puts("listening");
	fflush(stdout);

	/* Each request comes with an id and a queue pair of its own. */
	check(rdma_get_request(listener, &id), "rdma_get_request");
	region = rdma_reg_msgs(id, message, sizeof(message));
	check(!region, "rdma_reg_msgs");

	/* The client may send as soon as it is accepted, so the receive is posted first. */
	check(rdma_post_recv(id, NULL, message, sizeof(message), region), "rdma_post_recv");
	check(rdma_accept(id, NULL), "rdma_accept");
	length = complete(id, rdma_get_recv_comp);
	printf("received %u bytes\n", length);

	check(rdma_post_send(id, NULL, message, length, region, IBV_SEND_SIGNALED), "rdma_post_send");
	complete(id, rdma_get_send_comp);

	/* Disconnecting cuts off what is in flight, so the side whose send is the last goes first. */
	check(rdma_disconnect(id), "rdma_disconnect");
	rdma_dereg_mr(region);
	rdma_destroy_ep(id);
	rdma_destroy_ep(listener);
	return 0;
}
