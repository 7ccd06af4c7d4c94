/* A job that runs short at its first step, then at its second, and so on until it does not. */
#ifndef COMPAT_TRIALS_H
#define COMPAT_TRIALS_H

#include <stdbool.h>

/* ENOMEM or EMFILE: what the running trial lacks. */
extern int trial_shortage;

/*
 * Each trial is a new process, so first use is among the steps. `fails` must stop with `shortage`
 * in errno, `release` must cope while it lasts, and afterwards the job must succeed and leave the
 * process holding no more than one that lacked nothing.
 */
void lack_at_each_step(int shortage, bool (*fails)(void), void (*release)(void));

#endif
