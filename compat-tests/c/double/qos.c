/* How a type of service reaches InfiniBand's subnet administrator. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ibacm.h"
#include "preload/double.h"
#include "said.h"

enum { TOS = 104, PORT = 7471 };

/* The double refuses every socket. The stand-in's is in this case's own /run. */
int socket(int domain, int type, int protocol)
{
	errno = EAFNOSUPPORT;
	return domain == AF_UNIX ? (int)syscall(SYS_socket, domain, type, protocol) : -1;
}

static struct rdma_cm_id *route_to(enum rdma_port_space ps, struct sockaddr *destination)
{
	struct rdma_cm_id *id = cm_new_id("client", ps);

	CHECK_EQ(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){ TOS }, 1), 0);
	cm_resolve_addr(id, NULL, destination);
	cm_resolve_route(id);
	return id;
}

static void expect_a_fresh_query(struct rdma_cm_id *id, uint64_t service)
{
	struct ibacm_entry asked = ibacm_last_request().entries[0];
	struct ibv_path_record wanted = { .service_id = htobe64(service),
					  .sgid = id->route.addr.addr.ibaddr.sgid,
					  .dgid = id->route.addr.addr.ibaddr.dgid,
					  .reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1,
					  .pkey = htons(PKEY),
					  .qosclass_sl = htons(TOS << 4) };

	CHECK(asked.type == IBACM_PATH && asked.flags == IBACM_QUERY_SA);
	CHECK(!memcmp(&asked.path, &wanted, sizeof(wanted)));
}

CASE(ibacm_is_asked_past_its_cache)
{
	struct sockaddr *native = address_as_ib(address_of(PEER_GID, PORT));
	uint64_t service = be64toh(((struct sockaddr_ib *)native)->sib_sid);

	ibacm_start(IBACM_UNIX, ibacm_answer);
	said_start("warn");
	expect_a_fresh_query(route_to(RDMA_PS_IB, native), service);
	expect_a_fresh_query(route_to(RDMA_PS_TCP, address_of(PEER_IP, PORT)), RDMA_PS_TCP << 16 | PORT);
	/* The first would have drawn a warning if the kernel had resolved it. */
	CHECK(!*said_text());
}

CASE(an_endpoints_route_gives_way)
{
	struct ibv_path_data route = { .flags = 0x2b, .path.mtu = IBV_MTU_1024 };
	struct rdma_addrinfo address = { .ai_family = AF_INET,
					 .ai_qp_type = IBV_QPT_RC,
					 .ai_port_space = RDMA_PS_TCP,
					 .ai_dst_addr = address_of(PEER_IP, PORT),
					 .ai_dst_len = sizeof(struct sockaddr_in),
					 .ai_route = &route,
					 .ai_route_len = sizeof(route) };
	struct rdma_cm_id *id;

	CHECK(inet_pton(AF_INET6, LOCAL_GID, &route.path.sgid) &&
	      inet_pton(AF_INET6, PEER_GID, &route.path.dgid));
	setenv("RDMACM_TOS", "104", 1);
	ibacm_start(IBACM_UNIX, ibacm_answer);
	CHECK_EQ(rdma_create_ep(&id, &address, NULL, NULL), 0);
	expect_a_fresh_query(id, RDMA_PS_TCP << 16 | PORT);
}

CASE(the_log_says_when_the_kernel_drops_it)
{
	said_start("warn");
	route_to(RDMA_PS_TCP, address_of(PEER_IP, PORT));
	CHECK(!*said_text());
	route_to(RDMA_PS_IB, address_as_ib(address_of(PEER_GID, PORT)));
	SAID("the type of service has no effect", "IPv4", "ibacm");
}
