/* Socket addresses for the cases. Each result stays valid for the next 255 calls. */
#ifndef COMPAT_ADDRESS_H
#define COMPAT_ADDRESS_H

#include <rdma/rdma_cma.h>

#include <infiniband/ib.h>

/* Service ports lie below the kernel's ephemeral range, so that the two are never confused. */
enum { FIRST_SERVICE_PORT = 10000, SERVICE_PORTS = 20000 };

/* This process's service port, as a number and as text. */
uint16_t address_port(void);
const char *address_service(void);
/* For a process that runs several cases. */
void address_change_port(void);

/* From numeric IPv4 or IPv6 text. */
struct sockaddr *address_of(const char *ip, uint16_t port);

/* The AF_IB address, in RDMA_PS_IB, of the GID that RoCE gives `ip`. */
struct sockaddr *address_as_ib(const struct sockaddr *ip);

/* The interface's addresses in AF_INET, AF_INET6 or AF_IB. Only the server's has a port. */
struct sockaddr *address_of_server(int family);
struct sockaddr *address_of_client(int family);

socklen_t address_length(const struct sockaddr *address);

#endif
