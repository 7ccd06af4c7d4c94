/* Two hosts with a bad cable. The client spoils it, and the server runs until it is killed. */
#include <dlfcn.h>
#include <pthread.h>

#include "machine.h"
#include "sockets.h"
#include "support/peers.h"

#define LOSE(share) machine_run("tc qdisc replace dev $COMPAT_NETDEV root netem loss " share)

enum { SOCKET_PORT = 7001 };

static union address echo_address(void)
{
	union address address = server_address(AF_INET);

	address.in.sin_port = htons(SOCKET_PORT);
	return address;
}

static void *echo(void *argument)
{
	int fd = (intptr_t)argument;
	char bytes[1 << 14];
	ssize_t length;

	do
		length = rrecv(fd, bytes, sizeof(bytes), 0);
	while (length > 0 && rsend(fd, bytes, length, MSG_NOSIGNAL) == length);
	OK(rclose(fd));
	return NULL;
}

CASE(server)
{
	int listener = bound_socket(echo_address(), SOCK_STREAM);
	pthread_t thread;

	OK(rlisten(listener, 8));
	server_start();
	printf("port %s\n", address_service());
	for (;;) {
		intptr_t fd = raccept(listener, NULL, NULL);

		CHECK(fd >= 0);
		OK(pthread_create(&thread, NULL, echo, (void *)fd));
	}
}

static struct rdma_cm_id *new_client(void)
{
	uint16_t port = atoi(case_setting("SERVER_PORT"));
	struct rdma_cm_id *id =
		cm_client(RDMA_PS_TCP, NULL, address_of(case_setting("COMPAT_SERVER_ADDR"), port));

	cm_create_qp(id);
	return id;
}

static void await_a_loss(void)
{
	machine_run("until tc -s qdisc show dev $COMPAT_NETDEV | grep -q 'dropped [1-9]'; do "
		    "sleep 0.1; done");
}

CASE(connections_across_a_partition)
{
	struct rdma_cm_id *cut_off = new_client(), *patient = new_client(), *impatient = new_client();

	OK(rdma_connect(cut_off, NULL));
	cm_expect(cut_off, RDMA_CM_EVENT_ESTABLISHED);
	LOSE("100%");
	OK(rdma_connect(patient, NULL));
	await_a_loss();
	/* None of these waits for the peer. */
	OK(rdma_connect(impatient, NULL));
	cm_free_id(impatient);
	OK(rdma_disconnect(cut_off));
	cm_free_id(cut_off);
	cm_expect_nothing(patient);
	LOSE("0%");
	cm_expect(patient, RDMA_CM_EVENT_ESTABLISHED);
	OK(rdma_disconnect(patient));
	cm_expect(patient, RDMA_CM_EVENT_DISCONNECTED);
}

static bool echoes(int fd, size_t length)
{
	send_pattern(fd, length);
	return receives_pattern(fd, length);
}

CASE(a_socket_through_loss)
{
	int fd = dial(echo_address());

	LOSE("3%");
	for (int i = 0; i < 16; i++)
		CHECK(echoes(fd, 60000));
	await_a_loss();
	OK(rclose(fd));
}

/* Soft-RoCE takes a retry count of 7 for "never give up", which no adapter does. */
enum { AS_ASKED = -1, FOR_EVER = 7 };
static atomic_int retries = AS_ASKED;

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	typeof(ibv_modify_qp) *real = dlvsym(RTLD_NEXT, "ibv_modify_qp", "IBVERBS_1.1");

	if (retries != AS_ASKED)
		attr->retry_cnt = retries;
	return real(qp, attr, attr_mask);
}

static int dial_with_retries(int count)
{
	retries = count;

	int fd = dial(echo_address());

	CHECK(echoes(fd, 100));
	return fd;
}

CASE(sockets_across_a_partition)
{
	int patient = dial_with_retries(FOR_EVER), closed = dial_with_retries(FOR_EVER);
	int doomed = dial_with_retries(6);
	char byte;

	LOSE("100%");
	send_text(patient, "delayed");
	send_text(closed, "lost");
	send_text(doomed, "lost");
	OK(rclose(closed));
	CHECK_ERRNO(rrecv(doomed, &byte, 1, 0), ETIMEDOUT);
	CHECK_ERRNO(rsend(doomed, "x", 1, MSG_NOSIGNAL), EPIPE);
	OK(rclose(doomed));
	CHECK_ERRNO(rrecv(patient, &byte, 1, MSG_DONTWAIT), EAGAIN);
	LOSE("0%");
	CHECK(receives(patient, "delayed"));
	OK(rclose(dial_with_retries(AS_ASKED)));
}
