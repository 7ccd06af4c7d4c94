/*
 * Preloaded into rping 59 or later, this ends the event thread if rdma_destroy_id has withdrawn the
 * event that it polled. It would wait in rdma_get_cm_event for ever, and rping joins it.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdatomic.h>
#include <stdbool.h>

static atomic_bool is_ending;

int rdma_destroy_id(struct rdma_cm_id *id)
{
	typeof(rdma_destroy_id) *real = dlsym(RTLD_NEXT, "rdma_destroy_id");

	is_ending = true;
	return real(id);
}

/* An event that is missing any earlier makes rping fail. */
int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	typeof(rdma_get_cm_event) *real = dlsym(RTLD_NEXT, "rdma_get_cm_event");

	fcntl(channel->fd, F_SETFL, O_NONBLOCK);

	int result = real(channel, event);

	if (result && errno == EAGAIN && is_ending)
		pthread_exit(NULL);
	return result;
}
