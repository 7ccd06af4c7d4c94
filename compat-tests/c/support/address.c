#include "address.h"

#include <arpa/inet.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "case.h"

static void *blank_address(void)
{
	static struct sockaddr_storage pool[256];
	static atomic_uint used;

	return memset(&pool[used++ % 256], 0, sizeof(pool[0]));
}

static uint16_t service_port;

uint16_t address_port(void)
{
	if (!service_port)
		service_port = FIRST_SERVICE_PORT + getpid() % SERVICE_PORTS;
	return service_port;
}

void address_change_port(void)
{
	service_port = FIRST_SERVICE_PORT + (address_port() + 10) % SERVICE_PORTS;
}

const char *address_service(void)
{
	static _Thread_local char text[8];

	snprintf(text, sizeof(text), "%u", address_port());
	return text;
}

struct sockaddr *address_of(const char *ip, uint16_t port)
{
	void *address = blank_address();
	struct sockaddr_in6 *in6 = address;
	struct sockaddr_in *in = address;

	in->sin_family = strchr(ip, ':') ? AF_INET6 : AF_INET;
	in->sin_port = htons(port);
	if (in->sin_family == AF_INET)
		CHECK(inet_pton(AF_INET, ip, &in->sin_addr) == 1);
	else
		CHECK(inet_pton(AF_INET6, ip, &in6->sin6_addr) == 1);
	return address;
}

struct sockaddr *address_as_ib(const struct sockaddr *ip)
{
	const struct sockaddr_in6 *in6 = (const void *)ip;
	const struct sockaddr_in *in = (const void *)ip;
	struct sockaddr_ib *ib = blank_address();

	ib->sib_family = AF_IB;
	ib->sib_pkey = 0xffff;
	ib->sib_sid = htobe64(RDMA_IB_PS_IB | ntohs(in->sin_port));
	ib->sib_sid_mask = htobe64(in->sin_port ? UINT64_MAX : RDMA_IB_IP_PS_MASK);
	if (ip->sa_family == AF_INET)
		ib_addr_set(&ib->sib_addr, 0, 0, htonl(0xffff), in->sin_addr.s_addr);
	else
		memcpy(&ib->sib_addr, &in6->sin6_addr, sizeof(ib->sib_addr));
	return (struct sockaddr *)ib;
}

static struct sockaddr *configured(int family, const char *ipv4, const char *ipv6, uint16_t port)
{
	struct sockaddr *ip = address_of(case_setting(family == AF_INET ? ipv4 : ipv6), port);

	return family == AF_IB ? address_as_ib(ip) : ip;
}

struct sockaddr *address_of_server(int family)
{
	return configured(family, "COMPAT_SERVER_ADDR", "COMPAT_SERVER_ADDR6", address_port());
}

struct sockaddr *address_of_client(int family)
{
	return configured(family, "COMPAT_CLIENT_ADDR", "COMPAT_CLIENT_ADDR6", 0);
}

socklen_t address_length(const struct sockaddr *address)
{
	switch (address->sa_family) {
	case AF_INET:
		return sizeof(struct sockaddr_in);
	case AF_INET6:
		return sizeof(struct sockaddr_in6);
	case AF_IB:
		return sizeof(struct sockaddr_ib);
	default:
		return 0;
	}
}
