/* Timing, and figures as the benchmark reads them: a name and a number on each line. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include <time.h>

/* A measurement is this many batches, of which the first only warms up. */
enum { BATCHES = 10 };

struct cost {
	double elapsed_us, cpu_us;
};

/* The row's $SIZE: bytes, sockets, ids or threads. */
int size_wanted(void);

/* Ends the process with SIGALRM unless it calls again soon. */
void expect_progress(void);

/* Counts another process's CPU time as well as ours. */
void count_cpu_of(clockid_t clock);

/*
 * The cost of one step in the median batch. Batches, unlike single steps, include work that a
 * library puts off or does only now and then.
 */
struct cost measure(void (*step)(void), int steps_in_batch);

double read_us(clockid_t clock);

void report(const char *name, double value);

#endif
