/* The serving end of a workload: a child process, or a thread if $BENCH_THREADS is set. */
#ifndef BENCH_PEER_H
#define BENCH_PEER_H

/* Call it before the library is first used, since a child cannot use what it inherits. */
void peer_start(void (*serve)(void));

/* Returns once the other end has called it too. */
void peer_meet(void);

/* The peer outlives `serve` until this, so that its CPU time and memory can still be read. */
void peer_finish(void);

/* Of both ends together. */
double resident_kb(void);
double pinned_kb(void);

#endif
