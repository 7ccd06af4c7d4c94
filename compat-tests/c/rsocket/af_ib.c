/*
 * Streams between AF_IB addresses, which the kernel serves only on InfiniBand. So its commands are
 * wrapped here: a GID becomes the IPv6 address that it is on RoCE, and the kernel's IP header takes
 * the place that an AF_IB request leaves for it.
 */
#include <rdma/rdma_cma_abi.h>
#include <sys/syscall.h>

#include "address.h"
#include "tasks.h"

enum { IP_HEADER = 36, HANDSHAKE = 48, HANDSHAKE_VERSION = 1 };

union command {
	struct ucma_abi_cmd_hdr header;
	struct ucma_abi_bind bind;
	struct ucma_abi_resolve_addr resolve;
	struct ucma_abi_query query;
	struct ucma_abi_connect connect;
	struct ucma_abi_get_event event;
};

static void to_ipv6(struct sockaddr_storage *address, uint16_t *size)
{
	struct sockaddr_ib ib;
	struct sockaddr_in6 ip = { .sin6_family = AF_INET6 };

	if (!*size)
		return;
	memcpy(&ib, address, sizeof(ib));
	CHECK(*size == sizeof(ib) && ib.sib_family == AF_IB);
	memcpy(&ip.sin6_addr, &ib.sib_addr, sizeof(ip.sin6_addr));
	ip.sin6_port = htons(be64toh(ib.sib_sid));
	memcpy(address, &ip, *size = sizeof(ip));
}

static void strip_header(struct ucma_abi_conn_param *request)
{
	CHECK_EQ(request->private_data_len, IP_HEADER + HANDSHAKE);
	CHECK(!memcmp(request->private_data, (char[IP_HEADER]){ 0 }, IP_HEADER));
	CHECK_EQ(request->private_data[IP_HEADER], HANDSHAKE_VERSION);
	memmove(request->private_data, request->private_data + IP_HEADER, HANDSHAKE);
	request->private_data_len = HANDSHAKE;
}

static void restore_header(struct ucma_abi_conn_param *request)
{
	memmove(request->private_data + IP_HEADER, request->private_data, request->private_data_len);
	memset(request->private_data, 0, IP_HEADER);
	request->private_data_len += IP_HEADER;
}

static bool is_channel(int fd)
{
	char path[32], target[64] = "";

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return readlink(path, target, sizeof(target) - 1) > 0 && strstr(target, "rdma_cm");
}

ssize_t write(int fd, const void *bytes, size_t length)
{
	union command command;

	if (!length || length > sizeof(command) || !is_channel(fd))
		return syscall(SYS_write, fd, bytes, length);
	memcpy(&command, bytes, length);
	if (command.header.cmd == UCMA_CMD_BIND)
		to_ipv6(&command.bind.addr, &command.bind.addr_size);
	if (command.header.cmd == UCMA_CMD_RESOLVE_ADDR) {
		to_ipv6(&command.resolve.src_addr, &command.resolve.src_size);
		to_ipv6(&command.resolve.dst_addr, &command.resolve.dst_size);
	}
	/* This query gives the same addresses in AF_IB's form. */
	if (command.header.cmd == UCMA_CMD_QUERY && command.query.option == UCMA_QUERY_ADDR)
		command.query.option = UCMA_QUERY_GID;
	if (command.header.cmd == UCMA_CMD_CONNECT)
		strip_header(&command.connect.conn_param);

	ssize_t result = syscall(SYS_write, fd, &command, length);

	if (result > 0 && command.header.cmd == UCMA_CMD_GET_EVENT) {
		struct ucma_abi_event_resp *event = (void *)(uintptr_t)command.event.response;

		if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
			restore_header(&event->param.conn);
	}
	return result;
}

ssize_t writev(int fd, const struct iovec *vectors, int count)
{
	ssize_t total = 0, written = 0;

	for (int i = 0; i < count && written >= 0; i++)
		total += written = write(fd, vectors[i].iov_base, vectors[i].iov_len);
	return written < 0 ? -1 : total;
}

static struct sockaddr_ib in_tcp_port_space(struct sockaddr *ip)
{
	struct sockaddr_ib address;

	memcpy(&address, address_as_ib(ip), sizeof(address));
	address.sib_sid = htobe64((uint64_t)RDMA_PS_TCP << 16 | (uint16_t)be64toh(address.sib_sid));
	return address;
}

static bool same_gid(struct sockaddr_ib a, struct sockaddr_ib b)
{
	return a.sib_family == AF_IB && !memcmp(&a.sib_addr, &b.sib_addr, sizeof(a.sib_addr));
}

CASE(a_stream_connects_names_its_ends_and_carries_data)
{
	struct sockaddr_ib server = in_tcp_port_space(address_of_server(AF_INET6)), name;
	struct sockaddr_ib client = in_tcp_port_space(address_of_client(AF_INET6));
	socklen_t size = sizeof(name);
	int listener = new_socket(AF_IB, SOCK_STREAM), dialler = new_socket(AF_IB, SOCK_STREAM);

	OK(rbind(listener, (struct sockaddr *)&server, sizeof(server)));
	OK(rlisten(listener, 1));
	OK(rbind(dialler, (struct sockaddr *)&client, sizeof(client)));
	OK(set_option(dialler, IPPROTO_TCP, TCP_NODELAY, 1));
	OK(rconnect(dialler, (struct sockaddr *)&server, sizeof(server)));

	int accepted = raccept(listener, (struct sockaddr *)&name, &size);

	CHECK(accepted >= 0 && size == sizeof(name) && same_gid(name, client));
	OK(rgetpeername(dialler, (struct sockaddr *)&name, &size));
	CHECK(same_gid(name, server) && name.sib_sid == server.sib_sid);

	struct task *writer = task_start(send_span, dialler);

	CHECK(receives_pattern(accepted, PATTERN_SPAN));
	CHECK_EQ(task_finish(writer), PATTERN_SPAN);
	OK(rclose(accepted));
	OK(next_receive(dialler));
}

CASE(other_addresses_and_datagrams_are_refused)
{
	struct sockaddr_storage padded = { .ss_family = AF_INET6 };

	CHECK_ERRNO(rsocket(AF_IB, SOCK_DGRAM, 0), EAFNOSUPPORT);
	CHECK_ERRNO(rbind(new_socket(AF_IB, SOCK_STREAM), (struct sockaddr *)&padded, sizeof(padded)),
		    EAFNOSUPPORT);
}
