/* A peer that speaks the stream protocol by hand, on RoCE or InfiniBand, and can get it wrong. */
#ifndef COMPAT_MOCK_H
#define COMPAT_MOCK_H

#include "cm.h"
#include "tasks.h"

/* Memory that the other end may write. Big-endian in a handshake. */
struct window {
	uint64_t address;
	uint32_t key, length;
};

struct handshake {
	uint8_t version, flags;
	uint16_t credits;
	uint8_t reserved[3], iomap_slots;
	/* Where further buffers are announced; its length counts slots. */
	struct window slots;
	struct window buffer;
};

/* A message is an operation in the top three bits and a value in the rest. */
enum operation { OP_DATA = 0, OP_UNSENT = 2, OP_CREDITS = 4, OP_RESERVED = 5, OP_IOMAP = 6, OP_CONTROL = 7 };
enum { CONTROL_DISCONNECT = 0, CONTROL_SHUTDOWN = 2, LARGEST_VALUE = (1 << 29) - 1 };
enum { MOCK_CREDITS = 64, MOCK_BUFFER = 4096 };

struct mock {
	struct rdma_cm_id *id;
	struct ibv_mr *region;
	/* What it will say, which is valid until a case edits it, and how much of that. */
	struct handshake hello;
	uint8_t hello_length;
	/* What the rsocket said, in host order. */
	struct window their_slots, their_buffer;
	uint32_t bytes_written;
	struct {
		struct window slots[2];
		char buffer[MOCK_BUFFER], outgoing[64];
		/* On iWARP a message is a send. */
		uint32_t message;
	} memory;
};

/* A mock that is about to connect to the rsocket `listener`. */
struct mock *mock_client(int listener);
/* Likewise on iWARP, where it can only connect and be written to. */
struct mock *mock_iwarp_client(int listener);
/* Sends the handshake. False if it is rejected. */
bool mock_connect(struct mock *mock);
/* Likewise, and readies the QP, but leaves it to mock_confirm to confirm the reply. */
void mock_connect_unconfirmed(struct mock *mock);
void mock_confirm(struct mock *mock);
/* Connects, and returns the accepted rsocket. */
int mock_join(struct mock *mock, int listener);

/*
 * Sends the lender's handshake from a new id. With no QP of its own, that id confirms the reply
 * only on rdma_establish.
 */
struct rdma_cm_id *mock_request_halfway(struct mock *lender, int listener);
/* Likewise, in the name of the QP with this number. */
struct rdma_cm_id *mock_request_as(struct mock *lender, int listener, uint32_t qp_number);

/* A mock that holds the request of a new non-blocking rsocket, `*client`. */
struct mock *mock_server(int *client);
void mock_accept(struct mock *mock);

/* These wait for the completion, which fails if the rsocket has already hung up. */
void mock_write(struct mock *mock, struct window target, const void *data, enum operation operation,
		uint32_t value);
void mock_message(struct mock *mock, enum operation operation, uint32_t value);
void mock_send_text(struct mock *mock, const char *text);
/* The next message from the rsocket, other than credits. */
uint32_t mock_next_message(struct mock *mock);

/* Stops answering without a word, as a machine does that loses power. */
void mock_vanish(struct mock *mock);

/* Skips the case on a device that does not count packets. */
void require_packet_counter(void);

#endif
