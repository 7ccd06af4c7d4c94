/*
 * Sends one message to server.c, and prints the answer.
 *
 *     cc -o client client.c $(pkg-config --cflags --libs librdmacm)
 *     ./client 192.0.2.1 7471
 */
#include "example.h"

int main(int argc, char **argv)
{
	struct rdma_cm_id *id = endpoint(argc, argv, 0);
	struct {
		char question[MESSAGE_SIZE], answer[MESSAGE_SIZE];
	} buffers = { "hello over RDMA", "" };
	struct rdma_cm_event *event;
	struct ibv_mr *region;
	uint32_t length;

	/* The device reads and writes only memory that is registered with it. */
	region = rdma_reg_msgs(id, &buffers, sizeof(buffers));
	check(!region, "rdma_reg_msgs");
	check(rdma_post_recv(id, NULL, buffers.answer, MESSAGE_SIZE, region), "rdma_post_recv");
	check(rdma_connect(id, NULL), "rdma_connect");

	/* The answer shows that the question arrived, so this send asks for no completion. */
	check(rdma_post_send(id, NULL, buffers.question, strlen(buffers.question), region, 0),
	      "rdma_post_send");
	length = complete(id, rdma_get_recv_comp);
	printf("the server says: %.*s\n", (int)length, buffers.answer);

	/* Wait for the server's disconnect, and answer it. */
	check(rdma_get_cm_event(id->channel, &event), "rdma_get_cm_event");
	rdma_ack_cm_event(event);
	check(rdma_disconnect(id), "rdma_disconnect");
	rdma_dereg_mr(region);
	rdma_destroy_ep(id);
	return 0;
}
