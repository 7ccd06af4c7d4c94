/*
 * Gives the library a clock that moves only as the case says, so that no outcome depends on how
 * busy the machine is. It starts with a latency of 0.
 */
#ifndef COMPAT_CLOCK_H
#define COMPAT_CLOCK_H

#include <limits.h>

enum { CLOCK_NEVER = INT_MAX };

/*
 * Each wait of the library's for input now takes this long by its clock, however long it really
 * takes. One with a shorter time-out times out at once. The call itself takes a second.
 */
void clock_set_latency(int ms);

long clock_ms(void);
/* How often the library has waited for input. */
int clock_waits(void);

#endif
