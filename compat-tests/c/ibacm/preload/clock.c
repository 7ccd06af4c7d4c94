#include "clock.h"

#include <dlfcn.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#define CALLED_BY_LIBRARY() is_in_library(__builtin_return_address(0))

static atomic_long now_ms;
static atomic_int latency_ms, waits;

static bool is_in_library(const void *address)
{
	Dl_info caller, library;

	return dladdr(address, &caller) && dladdr(dlsym(RTLD_NEXT, "rdma_create_id"), &library) &&
	       caller.dli_fbase == library.dli_fbase;
}

void clock_set_latency(int ms)
{
	latency_ms = ms;
	now_ms += 1000;
}

long clock_ms(void)
{
	return now_ms;
}

int clock_waits(void)
{
	return waits;
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	long now = now_ms;

	if (clock_id != CLOCK_MONOTONIC || !CALLED_BY_LIBRARY())
		return REAL(clock_gettime)(clock_id, tp);
	*tp = (struct timespec){ now / 1000, now % 1000 * 1000000 };
	return 0;
}

int poll(struct pollfd *fds, nfds_t nfds, int timeout)
{
	if (!CALLED_BY_LIBRARY())
		return REAL(poll)(fds, nfds, timeout);
	if (fds->events & POLLIN)
		waits++;
	else if (REAL(poll)(fds, nfds, 0) > 0)
		return 1;
	/* Another thread may change the latency meanwhile. */
	while (latency_ms <= timeout) {
		if (REAL(poll)(fds, nfds, 10) > 0) {
			now_ms += latency_ms <= timeout ? latency_ms : 0;
			return 1;
		}
	}
	now_ms += timeout;
	return 0;
}

static void count_sleep(bool is_librarys, const struct timespec *length)
{
	if (is_librarys && latency_ms)
		now_ms += length->tv_sec * 1000 + length->tv_nsec / 1000000;
}

int nanosleep(const struct timespec *requested_time, struct timespec *remaining)
{
	count_sleep(CALLED_BY_LIBRARY(), requested_time);
	return REAL(nanosleep)(requested_time, remaining);
}

int clock_nanosleep(clockid_t clock_id, int flags, const struct timespec *req, struct timespec *rem)
{
	count_sleep(CALLED_BY_LIBRARY(), req);
	return REAL(clock_nanosleep)(clock_id, flags, req, rem);
}
