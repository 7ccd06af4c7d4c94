/* The script, and libc's side of the double. */
#undef _FORTIFY_SOURCE
#include "double.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "kernel.h"

struct script script = { .abi_version = 4, .last_command = UCMA_CMD_RESOLVE_IB_SERVICE };

enum { MAX_DESCRIPTORS = 1024 };
static bool is_channel[MAX_DESCRIPTORS];

static void __attribute__((constructor)) trace_everything(void)
{
	trace_exact_values = true;
	trace_events();
}

void script_failure(const char *name, int error)
{
	script.failing = name;
	script.error = error;
}

int scripted_error(const char *name)
{
	if (!script.failing || strcmp(script.failing, name) != 0)
		return 0;
	script.failing = NULL;
	return errno = script.error;
}

struct rdma_cm_id *double_client(enum rdma_port_space ps)
{
	return cm_client(ps, NULL, address_of(PEER_IP, 7471));
}

struct rdma_cm_id *double_listener(enum rdma_port_space ps)
{
	return cm_listen(ps, address_of(LOCAL_IP, 7471));
}

static int open_file(const char *path, int flags)
{
	bool channel = !strcmp(path, "/dev/infiniband/rdma_cm");
	int fd;

	if (strstr(path, "class/misc/rdma_cm/abi_version")) {
		fd = memfd_create("abi_version", MFD_CLOEXEC);
		CHECK(pwrite(fd, (char[]){ '0' + script.abi_version, '\n' }, 2, 0) == 2);
		return fd;
	}
	/* A character device that is always readable. Nothing here creates a file. */
	fd = (int)syscall(SYS_openat, AT_FDCWD, channel ? "/dev/null" : path, flags, 0);
	if (fd >= 0 && fd < MAX_DESCRIPTORS)
		is_channel[fd] = channel;
	return fd;
}

int open(const char *file, int oflag, ...)
{
	return open_file(file, oflag);
}

int open64(const char *file, int oflag, ...)
{
	return open_file(file, oflag);
}

/* Neither netlink nor ibacm: the machine underneath stays out of it. */
int socket(int domain, int type, int protocol)
{
	(void)domain, (void)type, (void)protocol;
	errno = EAFNOSUPPORT;
	return -1;
}

ssize_t write(int fd, const void *buf, size_t n)
{
	if (fd < 0 || fd >= MAX_DESCRIPTORS || !is_channel[fd])
		return syscall(SYS_write, fd, buf, n);

	int error = kernel_command(fd, buf, n);

	if (!error)
		return (ssize_t)n;
	errno = error;
	return -1;
}

/* The device has no vectored write, so the kernel runs one write for each part until one fails. */
ssize_t writev(int fd, const struct iovec *iovec, int count)
{
	ssize_t total = 0;

	for (int i = 0; i < count; i++) {
		ssize_t written = write(fd, iovec[i].iov_base, iovec[i].iov_len);

		if (written < 0)
			return total ? total : -1;
		total += written;
	}
	return total;
}
