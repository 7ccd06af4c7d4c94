#include "trials.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "../preload/shortage.h"
#include "child.h"
#include "cm.h"
#include "usage.h"

enum { PLENTY = 1000 };

int trial_shortage;

/* Shared with the children. */
static struct trial {
	bool (*fails)(void);
	void (*release)(void);
	int granted;
	bool ran_short;
	struct usage usual;
} *trial;

static void run_trial(void)
{
	struct rlimit usual, lowered;
	int lowest_free = dup(0);

	close(lowest_free);
	getrlimit(RLIMIT_NOFILE, &usual);
	lowered = (struct rlimit){ lowest_free + trial->granted, usual.rlim_max };
	/* A shortage that passes shows a failure that was swallowed; one that lasts, a need to tidy. */
	if (trial_shortage == EMFILE)
		CHECK_EQ(setrlimit(RLIMIT_NOFILE, &lowered), 0);
	else
		shortage_begin(trial->granted, trial->granted % 2);

	bool failed = trial->fails();

	if (failed)
		CHECK_EQ(errno, trial_shortage);
	trial->release();
	trial->ran_short = shortage_end() || failed;
	CHECK_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);

	/* A request of the failed run may still be on its way, and must find no listener. */
	address_change_port();
	CHECK(!trial->fails());
	trial->release();
	if (trial->granted == PLENTY)
		trial->usual = usage_at_rest();
	else
		usage_await(trial->usual);
}

void lack_at_each_step(int shortage, bool (*fails)(void), void (*release)(void))
{
	/* Loading libibverbs' providers takes most of a trial's time, and needs only descriptors. */
	if (shortage == ENOMEM)
		ibv_free_device_list(ibv_get_device_list(NULL));
	trial_shortage = shortage;
	trial = mmap(NULL, sizeof(*trial), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	*trial = (struct trial){ .fails = fails, .release = release, .granted = PLENTY };
	CHECK(child_succeeds(run_trial) && !trial->ran_short);

	trial->granted = 0;
	do {
		if (!child_succeeds(run_trial))
			FAIL("with %d granted", trial->granted);
		trial->granted++;
	} while (trial->ran_short);
	printf("%d steps\n", trial->granted);
	CHECK(trial->granted > 4);
}
