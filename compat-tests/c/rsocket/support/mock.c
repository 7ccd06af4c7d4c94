#include "mock.h"

enum { FLAG_BIG_ENDIAN = 1, FLAG_IOMAP = 2 };
/* Control messages take receives without taking credits. */
enum { RECEIVES = 2 * MOCK_CREDITS };

/* Between host and network order, either way. */
static struct window swapped(struct window window)
{
	return (struct window){ htobe64(window.address), htobe32(window.key), htobe32(window.length) };
}

static struct mock *mock_on(struct rdma_cm_id *id, enum ibv_transport_type transport)
{
	struct ibv_qp_init_attr attributes = cm_qp_attributes(IBV_QPT_RC);
	struct mock *mock = calloc(1, sizeof(*mock));

	CHECK(mock);
	if (id->verbs->device->transport_type != transport)
		case_skip("the mock does not speak the iWARP form");
	attributes.cap.max_recv_wr = RECEIVES;
	attributes.sq_sig_all = 1;
	OK(rdma_create_qp(id, NULL, &attributes));
	mock->id = id;
	mock->region = ibv_reg_mr(id->pd, &mock->memory, sizeof(mock->memory),
				  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	CHECK(mock->region);

	uint32_t key = mock->region->rkey;
	struct ibv_sge message = { (uintptr_t)&mock->memory.message, sizeof(uint32_t), mock->region->lkey };
	struct ibv_recv_wr *bad, receive = { 0 };

	if (transport == IBV_TRANSPORT_IWARP)
		receive = (struct ibv_recv_wr){ .sg_list = &message, .num_sge = 1 };
	for (int i = 0; i < RECEIVES; i++)
		OK(ibv_post_recv(id->qp, &receive, &bad));
	mock->hello_length = sizeof(mock->hello);
	mock->hello = (struct handshake){
		.version = 1,
		.flags = FLAG_IOMAP | (BYTE_ORDER == BIG_ENDIAN ? FLAG_BIG_ENDIAN : 0),
		.credits = htobe16(MOCK_CREDITS),
		.slots = swapped((struct window){ (uintptr_t)mock->memory.slots, key, 2 }),
		.buffer = swapped((struct window){ (uintptr_t)mock->memory.buffer, key, MOCK_BUFFER }),
	};
	return mock;
}

static void read_handshake(struct mock *mock, const struct rdma_cm_event *event)
{
	struct handshake theirs;

	CHECK(event->param.conn.private_data_len >= sizeof(theirs));
	memcpy(&theirs, event->param.conn.private_data, sizeof(theirs));
	CHECK_EQ(theirs.version, 1);
	mock->their_slots = swapped(theirs.slots);
	mock->their_buffer = swapped(theirs.buffer);
}

static struct rdma_conn_param parameters_of(struct mock *mock)
{
	/* The rsocket takes the retry count from a request: one retry notices a loss soonest. */
	return (struct rdma_conn_param){ .private_data = &mock->hello,
					 .private_data_len = mock->hello_length,
					 .retry_count = 1,
					 .rnr_retry_count = 7 };
}

static struct mock *client_on(int listener, enum ibv_transport_type transport)
{
	union address target = local_name(listener);

	return mock_on(cm_client(RDMA_PS_TCP, address_of_client(AF_INET), &target.any), transport);
}

struct mock *mock_client(int listener)
{
	return client_on(listener, IBV_TRANSPORT_IB);
}

struct mock *mock_iwarp_client(int listener)
{
	return client_on(listener, IBV_TRANSPORT_IWARP);
}

bool mock_connect(struct mock *mock)
{
	struct rdma_conn_param parameters = parameters_of(mock);

	OK(rdma_connect(mock->id, &parameters));

	struct rdma_cm_event *event = cm_next_event(mock->id->channel);
	bool accepted = event->event != RDMA_CM_EVENT_REJECTED;

	if (accepted) {
		CHECK_EQ(event->event, RDMA_CM_EVENT_ESTABLISHED);
		read_handshake(mock, event);
	}
	OK(rdma_ack_cm_event(event));
	return accepted;
}

void mock_connect_unconfirmed(struct mock *mock)
{
	struct rdma_conn_param parameters = parameters_of(mock);
	struct ibv_qp *qp = mock->id->qp;

	/* The library leaves the reply to the program of an id without a QP. */
	mock->id->qp = NULL;
	parameters.qp_num = qp->qp_num;
	OK(rdma_connect(mock->id, &parameters));

	struct rdma_cm_event *event = cm_await(mock->id, RDMA_CM_EVENT_CONNECT_RESPONSE);

	read_handshake(mock, event);
	OK(rdma_ack_cm_event(event));
	for (int state = IBV_QPS_INIT, mask; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attributes = { .qp_state = state };

		OK(rdma_init_qp_attr(mock->id, &attributes, &mask));
		OK(ibv_modify_qp(qp, &attributes, mask));
	}
	mock->id->qp = qp;
}

void mock_confirm(struct mock *mock)
{
	struct ibv_qp *qp = mock->id->qp;

	mock->id->qp = NULL;
	OK(rdma_establish(mock->id));
	mock->id->qp = qp;
}

int mock_join(struct mock *mock, int listener)
{
	CHECK(mock_connect(mock));
	return take(listener);
}

struct rdma_cm_id *mock_request_as(struct mock *lender, int listener, uint32_t qp_number)
{
	union address target = local_name(listener);
	struct rdma_cm_id *id = cm_client(RDMA_PS_TCP, NULL, &target.any);
	struct rdma_conn_param parameters = parameters_of(lender);

	parameters.qp_num = qp_number;
	OK(rdma_connect(id, &parameters));
	return id;
}

struct rdma_cm_id *mock_request_halfway(struct mock *lender, int listener)
{
	static int requests;

	/* The kernel takes a second request from one QP for a stale one. */
	return mock_request_as(lender, listener, 0x800000 + requests++);
}

struct mock *mock_server(int *client)
{
	union address address = server_address(AF_INET);
	struct rdma_cm_id *listener = cm_listen(RDMA_PS_TCP, &address.any);

	address.in.sin_port = rdma_get_src_port(listener);
	set_nonblocking(*client = tcp_socket());
	CHECK_ERRNO(connect_to(*client, address), EINPROGRESS);

	struct rdma_cm_event *event = cm_await(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct mock *mock = mock_on(event->id, IBV_TRANSPORT_IB);

	read_handshake(mock, event);
	OK(rdma_ack_cm_event(event));
	return mock;
}

void mock_accept(struct mock *mock)
{
	struct rdma_conn_param parameters = parameters_of(mock);

	OK(rdma_accept(mock->id, &parameters));
}

void mock_write(struct mock *mock, struct window target, const void *data, enum operation operation,
		uint32_t value)
{
	struct ibv_sge source = { (uintptr_t)mock->memory.outgoing, target.length, mock->region->lkey };
	struct ibv_send_wr *bad, request = {
		.sg_list = &source,
		.num_sge = target.length > 0,
		.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
		.imm_data = htobe32((uint32_t)operation << 29 | value),
		.wr.rdma = { target.address, target.key },
	};
	struct ibv_wc completion;

	CHECK(target.length <= sizeof(mock->memory.outgoing));
	memcpy(mock->memory.outgoing, data, target.length);
	OK(ibv_post_send(mock->id->qp, &request, &bad));
	WAIT_UNTIL(ibv_poll_cq(mock->id->send_cq, 1, &completion) == 1);
}

void mock_message(struct mock *mock, enum operation operation, uint32_t value)
{
	mock_write(mock, (struct window){ 0 }, "", operation, value);
}

void mock_send_text(struct mock *mock, const char *text)
{
	struct window target = mock->their_buffer;

	target.address += mock->bytes_written;
	target.length = strlen(text);
	mock->bytes_written += target.length;
	mock_write(mock, target, text, OP_DATA, target.length);
}

uint32_t mock_next_message(struct mock *mock)
{
	struct ibv_wc completion;

	do {
		WAIT_UNTIL(ibv_poll_cq(mock->id->recv_cq, 1, &completion) == 1);
		CHECK_EQ(completion.status, IBV_WC_SUCCESS);
	} while (be32toh(completion.imm_data) >> 29 == OP_CREDITS);
	return be32toh(completion.imm_data);
}

void mock_vanish(struct mock *mock)
{
	OK(ibv_modify_qp(mock->id->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE));
}

void require_packet_counter(void)
{
	if (rdma_packets() < 0)
		case_skip("the device does not count packets");
}
