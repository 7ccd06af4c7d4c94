/*
 * Preloaded into both ends of a program on Soft-iWARP, this holds each until the server's accept has
 * returned and the client has had its ESTABLISHED event. That driver overlooks what a client sends
 * during the accept, and fails a connect that finds the server's data behind the reply.
 *
 * It watches the kernel's commands, so that it works for each library and for rsockets. The ends
 * share a working directory.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <rdma/rdma_user_cm.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* rdma_cma.h, which has this number, cannot be included beside the kernel's header. */
enum { EVENT_ESTABLISHED = 9 };

static atomic_uint *arrivals;

static void __attribute__((constructor)) map_arrivals(void)
{
	int file = open("arrivals", O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	if (ftruncate(file, sizeof(*arrivals)))
		abort();
	arrivals = mmap(NULL, sizeof(*arrivals), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	close(file);
}

static bool is_command(const void *bytes, size_t length, uint32_t number)
{
	const struct rdma_ucm_cmd_hdr *header = bytes;

	return length > sizeof(*header) && header->cmd == number && header->in == length - sizeof(*header);
}

static bool has_fetched_established(const void *bytes, size_t length)
{
	const struct rdma_ucm_get_event *body = (const void *)((const struct rdma_ucm_cmd_hdr *)bytes + 1);

	return is_command(bytes, length, RDMA_USER_CM_CMD_GET_EVENT) &&
	       ((struct rdma_ucm_event_resp *)(uintptr_t)body->response)->event == EVENT_ESTABLISHED;
}

ssize_t write(int fd, const void *bytes, size_t length)
{
	static atomic_bool is_server;
	typeof(write) *real = dlsym(RTLD_NEXT, "write");
	bool accepts = is_command(bytes, length, RDMA_USER_CM_CMD_ACCEPT);

	if (accepts)
		is_server = true;

	ssize_t result = real(fd, bytes, length);

	if (result > 0 && (is_server ? accepts : has_fetched_established(bytes, length))) {
		unsigned int both = (atomic_fetch_add(arrivals, 1) | 1) + 1;

		while (atomic_load(arrivals) < both)
			usleep(1000);
	}
	return result;
}
