/* The drivers. docs/drivers.md cites the source of each value. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shim.h"

#define ATOMICS (1 << IBV_WR_ATOMIC_CMP_AND_SWP | 1 << IBV_WR_ATOMIC_FETCH_AND_ADD)
#define SEND_WITH_IMM (1 << IBV_WR_SEND_WITH_IMM)

static const struct personality personalities[] = {
	{
		.name = "mlx5",
		.max_inline = 256,
		.errors = { .queue_full = ENOMEM, .send_sges = ENOMEM, .receive_sges = EINVAL,
			    .inline_length = ENOMEM, .early_send = ENOMEM },
		.disassociates = true,
		.delay_us = { .control = 1000 },
	},
	{
		.name = "mlx4",
		.max_inline = 1024,
		.errors = { .queue_full = ENOMEM, .send_sges = ENOMEM, .receive_sges = ENOMEM,
			    .inline_length = ENOMEM },
		.mistakes_empty_receive_sge = true,
		.disassociates = true,
		.delay_us = { .control = 2000 },
	},
	{
		.name = "bnxt_re",
		.max_inline = 96,
		.errors = { .queue_full = ENOMEM, .send_sges = ENOMEM, .receive_sges = ENOMEM,
			    .inline_length = ENOMEM },
		.late_work = LATE_WORK_FLUSHED_UNANNOUNCED,
		.flushes_in_software = true,
		.delay_us = { .control = 1000, .send = 2000, .flush = 5000 },
	},
	{
		.name = "irdma_roce",
		.max_inline = 101,
		.errors = { .queue_full = ENOMEM, .send_sges = EINVAL, .receive_sges = EINVAL,
			    .inline_length = EINVAL, .opcode = EINVAL },
		.refused_opcodes = ATOMICS,
		.late_work = LATE_WORK_FLUSHED_IF_ALONE,
		.copies_unused_sge = true,
		.has_only_roce_v2 = true,
		.disassociates = true,
		.delay_us = { .control = 1000, .receive = 1000, .flush = 20000 },
	},
	{
		.name = "hns",
		.max_inline = 32,
		.clamps_inline = true,
		.errors = { .queue_full = ENOMEM, .send_sges = EINVAL, .receive_sges = EINVAL,
			    .inline_length = EINVAL, .early_send = EINVAL },
		.disassociates = true,
	},
	{
		.name = "vmw_pvrdma",
		.max_inline = 0,
		.clamps_inline = true,
		.errors = { .queue_full = ENOMEM, .send_sges = EINVAL, .receive_sges = EINVAL,
			    .early_send = EINVAL },
		.never_copies_inline = true,
	},
	{
		.name = "cxgb4",
		.is_iwarp = true,
		.max_inline = 280,
		.max_receive_sges = 4,
		.errors = { .queue_full = -ENOMEM, .send_sges = -EINVAL, .receive_sges = -EINVAL,
			    .inline_length = -EMSGSIZE, .opcode = -EINVAL, .late_work = -EINVAL },
		.refused_opcodes = ATOMICS | SEND_WITH_IMM,
		.late_work = LATE_WORK_REFUSED,
		.transitions = TRANSITIONS_OF_CXGB4,
		.reads_sges_of_write_pairs = true,
		.needs_key_for_empty_write = true,
		.flushes_in_software = true,
		.flush_precedes_disconnected = true,
		.flush_always_raises_event = true,
		.delay_us = { .control = 1000, .send = 1000, .flush = 10000 },
	},
	{
		.name = "irdma_iwarp",
		.is_iwarp = true,
		.max_inline = 48,
		.errors = { .queue_full = ENOMEM, .send_sges = EINVAL, .receive_sges = EINVAL,
			    .inline_length = EINVAL, .opcode = EINVAL },
		.refused_opcodes = ATOMICS | SEND_WITH_IMM,
		.late_work = LATE_WORK_FLUSHED_IF_ALONE,
		.transitions = TRANSITIONS_OF_IRDMA,
		.copies_unused_sge = true,
		.flush_precedes_disconnected = true,
		.disassociates = true,
		.delay_us = { .control = 1000, .receive = 1000, .flush = 20000 },
	},
	{
		.name = "erdma",
		.is_iwarp = true,
		.max_inline = 96,
		.refuses_empty_queues = true,
		.max_receive_sges = 1,
		.errors = { .queue_full = -ENOMEM, .send_sges = -EINVAL, .receive_sges = -EINVAL,
			    .inline_length = -EINVAL, .late_work = -EIO },
		.late_work = LATE_WORK_REFUSED_OR_LOST,
		.delay_us = { .control = 2000, .flush = 20000 },
	},
};

const struct personality *personality;

static void __attribute__((constructor)) choose(void)
{
	static struct personality chosen;
	const char *name = getenv("COMPAT_PERSONALITY"), *delay = getenv("COMPAT_CONTROL_DELAY_MS");

	if (!name)
		return;
	for (size_t i = 0; i < sizeof(personalities) / sizeof(personalities[0]); i++)
		if (!strcmp(name, personalities[i].name))
			chosen = personalities[i];
	if (!chosen.name)
		broken_rule("no personality is called %s", name);
	if (delay)
		chosen.delay_us.control = strtod(delay, NULL) * 1000;
	personality = &chosen;
	prove_in_effect();
}
