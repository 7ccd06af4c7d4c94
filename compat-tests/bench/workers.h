/* The same step on $SIZE threads at once. */
#ifndef BENCH_WORKERS_H
#define BENCH_WORKERS_H

enum { MAX_WORKERS = 16 };

int worker_count(void);

/* Reports "us" for a step and "per_second", over all the threads. The caller is worker 0. */
void report_rate(void (*step)(int worker), int steps_in_batch);

#endif
