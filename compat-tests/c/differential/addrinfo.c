/* Address lookup with no ibacm daemon. No name here needs a name server. */
#include "trace.h"

static void look_up(const char *node, const char *service, const struct rdma_addrinfo *hints)
{
	struct rdma_addrinfo *found = NULL;
	char call[128];

	snprintf(call, sizeof(call), "rdma_getaddrinfo(%s, %s)", node ? node : "null",
		 service ? service : "null");
	errno = 0;
	if (!trace_result(call, rdma_getaddrinfo(node, service, hints, &found)))
		trace_addrinfo(found);
	rdma_freeaddrinfo(found);
}

#define HINTS(...) (&(struct rdma_addrinfo){ __VA_ARGS__ })

CASE(nodes_and_services)
{
	const char *nodes[] = { case_setting("COMPAT_SERVER_ADDR"), "2001:db8::1", "fe80::1%1",
				NULL };

	for (size_t i = 0; i < sizeof(nodes) / sizeof(*nodes); i++) {
		look_up(nodes[i], "7471", NULL);
		look_up(nodes[i], NULL, HINTS(.ai_flags = RAI_NUMERICHOST | RAI_NOROUTE));
		look_up(nodes[i], "7471", HINTS(.ai_flags = RAI_PASSIVE));
		look_up(nodes[i], "7471",
			HINTS(.ai_flags = RAI_PASSIVE | RAI_FAMILY, .ai_family = AF_INET6));
		look_up(nodes[i], "7471", HINTS(.ai_flags = RAI_DNS, .ai_family = AF_INET));
	}
}

CASE(port_spaces_and_qp_types)
{
	const int spaces[] = { 0, RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IPOIB, RDMA_PS_IB };
	const int types[] = { 0,	  IBV_QPT_RC,	    IBV_QPT_UC,
			      IBV_QPT_UD, IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV };

	for (size_t s = 0; s < sizeof(spaces) / sizeof(*spaces); s++)
		for (size_t t = 0; t < sizeof(types) / sizeof(*types); t++)
			look_up("127.0.0.1", "7471",
				HINTS(.ai_port_space = spaces[s], .ai_qp_type = types[t]));
}

CASE(gids)
{
	const int numeric = RAI_FAMILY | RAI_NUMERICHOST;

	look_up("fe80::2:3", "7471",
		HINTS(.ai_flags = numeric, .ai_family = AF_IB, .ai_port_space = RDMA_PS_IB));
	look_up("fe80::2:3%1", NULL, HINTS(.ai_flags = numeric, .ai_family = AF_IB));
	look_up("::", "7471",
		HINTS(.ai_flags = numeric | RAI_PASSIVE, .ai_family = AF_IB,
		      .ai_port_space = RDMA_PS_UDP));
	look_up("fe80::2:3", "7471", HINTS(.ai_flags = RAI_FAMILY, .ai_family = AF_IB));
	look_up("fe80::2:3", "7471", HINTS(.ai_flags = RAI_NUMERICHOST, .ai_family = AF_IB));
}

CASE(addresses_in_the_hints)
{
	struct rdma_addrinfo hints = {
		.ai_family = AF_INET,
		.ai_qp_type = IBV_QPT_RC,
		.ai_port_space = RDMA_PS_TCP,
		.ai_src_len = sizeof(struct sockaddr_in),
		.ai_dst_len = sizeof(struct sockaddr_in),
		.ai_src_addr = address_of_client(AF_INET),
		.ai_dst_addr = address_of_server(AF_INET),
	};

	for (hints.ai_flags = 0; hints.ai_flags <= RAI_PASSIVE; hints.ai_flags++) {
		look_up(NULL, NULL, &hints);
		look_up("127.0.0.1", "7471", &hints);
	}
	hints.ai_flags = RAI_NOROUTE;
	hints.ai_src_len = sizeof(struct sockaddr_storage);
	hints.ai_dst_len = 0;
	look_up(NULL, NULL, &hints);
}

CASE(failures)
{
	look_up("not a number", "7471", HINTS(.ai_flags = RAI_NUMERICHOST));
	look_up("127.0.0.1", "no such service", NULL);
	look_up("127.0.0.1", "7471", HINTS(.ai_family = AF_UNIX));
	look_up("127.0.0.1", "7471", HINTS(.ai_flags = RAI_SA));
	look_up(NULL, "7471", HINTS(.ai_flags = RAI_SA | RAI_DNS));
	look_up(NULL, NULL, HINTS(.ai_flags = RAI_SA));
	look_up(NULL, "a service with no record", HINTS(.ai_flags = RAI_SA));
}
