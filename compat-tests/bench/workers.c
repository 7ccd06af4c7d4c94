#include "workers.h"

#include <pthread.h>
#include <stdint.h>

#include "case.h"
#include "measure.h"

static void (*worker_step)(int worker);
static int steps;
static pthread_barrier_t batch_done;

int worker_count(void)
{
	int count = size_wanted();

	CHECK(count >= 1 && count <= MAX_WORKERS);
	return count;
}

static void run_batch(int worker)
{
	for (int i = 0; i < steps; i++)
		worker_step(worker);
	pthread_barrier_wait(&batch_done);
}

static void run_first_workers_batch(void)
{
	run_batch(0);
}

static void *run_batches(void *worker)
{
	for (int i = 0; i < BATCHES; i++)
		run_batch((intptr_t)worker);
	return NULL;
}

void report_rate(void (*step)(int worker), int steps_in_batch)
{
	pthread_t threads[MAX_WORKERS];
	int count = worker_count();

	worker_step = step;
	steps = steps_in_batch;
	CHECK_EQ(pthread_barrier_init(&batch_done, NULL, count), 0);
	for (intptr_t i = 1; i < count; i++)
		CHECK_EQ(pthread_create(&threads[i], NULL, run_batches, (void *)i), 0);

	double us = measure(run_first_workers_batch, 1).elapsed_us / (count * steps);

	for (int i = 1; i < count; i++)
		CHECK_EQ(pthread_join(threads[i], NULL), 0);
	report("us", us);
	report("per_second", 1e6 / us);
}
