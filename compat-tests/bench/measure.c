#include "measure.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 20 };

static clockid_t cpu_clocks[2] = { CLOCK_PROCESS_CPUTIME_ID };
static int cpu_clock_count = 1;

int size_wanted(void)
{
	const char *size = getenv("SIZE");

	return size ? atoi(size) : 0;
}

void expect_progress(void)
{
	alarm(PATIENCE_SECONDS);
}

void count_cpu_of(clockid_t clock)
{
	cpu_clocks[1] = clock;
	cpu_clock_count = 2;
}

double read_us(clockid_t clock)
{
	struct timespec time = { 0 };

	clock_gettime(clock, &time);
	return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static double cpu_us(void)
{
	double sum = 0;

	for (int i = 0; i < cpu_clock_count; i++)
		sum += read_us(cpu_clocks[i]);
	return sum;
}

static int ascending(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

static double median_after_first(double *batches)
{
	qsort(batches + 1, BATCHES - 1, sizeof(*batches), ascending);
	return batches[BATCHES / 2];
}

/* Where a mapping falls in the kernel's tree changes what a QP costs by 3%. So batches differ. */
static void shift_mappings(int batch)
{
	static void *pages[BATCHES];

	pages[batch] = mmap(NULL, 1, batch % 2 ? PROT_NONE : PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (pages[batch] == MAP_FAILED)
		perror("mmap");
}

struct cost measure(void (*step)(void), int steps_in_batch)
{
	double elapsed[BATCHES], cpu[BATCHES];

	for (int batch = 0; batch < BATCHES; batch++) {
		expect_progress();
		shift_mappings(batch);

		double cpu_before = cpu_us(), start = read_us(CLOCK_MONOTONIC);

		for (int i = 0; i < steps_in_batch; i++)
			step();
		elapsed[batch] = (read_us(CLOCK_MONOTONIC) - start) / steps_in_batch;
		cpu[batch] = (cpu_us() - cpu_before) / steps_in_batch;
	}
	return (struct cost){ median_after_first(elapsed), median_after_first(cpu) };
}

void report(const char *name, double value)
{
	printf("%s %.3f\n", name, value);
}
