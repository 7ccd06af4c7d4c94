/* Apart from the rest, because libc's struct tcp_info is too short and clashes with the kernel's. */
#include "tcp_counts.h"

#include <linux/tcp.h>
#include <netinet/in.h>

#include "case.h"
#include "unseen.h"

static __typeof__(getsockopt) *kernels_getsockopt;

static void __attribute__((constructor)) find_getsockopt(void)
{
	kernels_getsockopt = UNSEEN(getsockopt);
}

static struct tcp_info info_of(int fd)
{
	struct tcp_info info;
	socklen_t length = sizeof(info);

	CHECK_EQ(kernels_getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length), 0);
	CHECK(length > offsetof(struct tcp_info, tcpi_bytes_retrans));
	return info;
}

size_t tcp_bytes_written(int fd)
{
	struct tcp_info info = info_of(fd);

	return info.tcpi_bytes_sent - info.tcpi_bytes_retrans + info.tcpi_notsent_bytes;
}

size_t tcp_bytes_arrived(int fd)
{
	return info_of(fd).tcpi_bytes_received;
}
