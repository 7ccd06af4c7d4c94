/* The ways in which drivers differ. An error code has the sign that its provider gives it. */
#ifndef COMPAT_PERSONALITY_H
#define COMPAT_PERSONALITY_H

#include <stdbool.h>
#include <stdint.h>

/* What becomes of work that is posted after its QP has left RTS. */
enum late_work {
	/* The device beneath flushes it. */
	LATE_WORK_FLUSHED,
	/* The next poll finds it flushed, but no event says so. */
	LATE_WORK_FLUSHED_UNANNOUNCED,
	/* It is flushed only if the program set the error state, and the queue was empty. */
	LATE_WORK_FLUSHED_IF_ALONE,
	/* It is refused if the program set the error state, and otherwise never completes. */
	LATE_WORK_REFUSED_OR_LOST,
	LATE_WORK_REFUSED,
};

enum iwarp_transitions { TRANSITIONS_UNCHECKED, TRANSITIONS_OF_CXGB4, TRANSITIONS_OF_IRDMA };

struct personality {
	const char *name;
	bool is_iwarp;

	uint32_t max_inline;
	/* A larger request is cut down, where others refuse it. */
	bool clamps_inline;
	bool refuses_empty_queues;
	/* Zero leaves the limit to the device beneath. */
	uint32_t max_receive_sges;

	struct {
		int queue_full, send_sges, receive_sges, inline_length, opcode, late_work;
		/* Zero if the provider does not check that the QP has reached RTS. */
		int early_send;
	} errors;
	/* A bit for each `enum ibv_wr_opcode`. */
	uint32_t refused_opcodes;
	enum late_work late_work;
	enum iwarp_transitions transitions;

	/* Requests that the provider takes, and then gets wrong. */
	bool reads_sges_of_write_pairs, copies_unused_sge, mistakes_empty_receive_sge;
	bool never_copies_inline, needs_key_for_empty_write;

	/* A flush covers all work without a completion, even unsignalled sends that were delivered. */
	bool flushes_in_software;
	bool flush_precedes_disconnected, flush_always_raises_event;
	bool has_only_roce_v2, disassociates;

	/* Modelled values: no source gives them. */
	struct {
		long control, send, receive, flush;
	} delay_us;
};

/* The one that COMPAT_PERSONALITY names, or NULL. */
extern const struct personality *personality;

#endif
