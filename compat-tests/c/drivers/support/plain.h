/* Plain verbs on a connection, and what each personality should make of them. */
#ifndef COMPAT_PLAIN_H
#define COMPAT_PLAIN_H

#include "../preload/driver.h"
#include "cm.h"
#include "sockets.h"

/* The depths of the QPs that cm_create_qp makes. */
enum { SENDS = 5, RECEIVES = 9 };

/* Written out a second time, so that the model is not checked against its own table. */
struct expected {
	const char *name;
	int max_inline;
	bool clamps_inline;
	/* Error codes. Zero where the provider does not check. */
	int queue_full, send_sges, receive_sges, inline_length, send_with_imm, early_send;
	bool late_sends, late_receives, late_flushes;
};

const struct expected *expected(void);
bool is(const char *personality);

struct cm_pair connected(void);
/* Another connection to the same listener. */
struct cm_pair connected_again(struct cm_pair first);

/* `length` bytes of registered memory, twice over. The next call changes them. */
struct ibv_sge *some_bytes(struct rdma_cm_id *id, uint32_t length);
/* These return what the verb does. */
int try_send(struct rdma_cm_id *id, struct ibv_send_wr request);
int try_receive(struct rdma_cm_id *id, struct ibv_recv_wr request);
int send_word(struct rdma_cm_id *id, uint64_t wr_id, int flags);
int receive_word(struct rdma_cm_id *id, uint64_t wr_id);
int move_to(struct rdma_cm_id *id, enum ibv_qp_state state);

struct ibv_wc next_completion(struct ibv_cq *cq);
/* The next completion has this id and status. */
void expect_completion(struct ibv_cq *cq, uint64_t wr_id, enum ibv_wc_status status);
/* Polls for longer than any delay of the model. */
bool stays_empty(struct ibv_cq *cq);

/*
 * Runs `body` in a child. Says whether the model ended it with a message that holds `words`; the
 * only other outcome allowed is success. Call it before the first verb.
 */
bool breaks_rule(void (*body)(void), const char *words);

#endif
