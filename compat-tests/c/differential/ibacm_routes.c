/* What is asked of the ibacm daemon, and what is made of its answers. */
#include "ibacm.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "trace.h"

/* Upstream's package looks for the daemon under its own prefix, in PREFIX/var/run. */
static const char *without_prefix(const char *path)
{
	const char *tail = strstr(path, "/run/ibacm.");

	return tail ? tail : path;
}

FILE *fopen(const char *filename, const char *modes)
{
	__typeof__(fopen) *real = dlsym(RTLD_NEXT, "fopen");

	return real(without_prefix(filename), modes);
}

int connect(int fd, __CONST_SOCKADDR_ARG addr, socklen_t len)
{
	struct sockaddr_un moved = { .sun_family = AF_UNIX };

	if (addr.__sockaddr__->sa_family != AF_UNIX)
		return (int)syscall(SYS_connect, fd, addr.__sockaddr__, len);
	snprintf(moved.sun_path, sizeof(moved.sun_path), "%s",
		 without_prefix(addr.__sockaddr_un__->sun_path));
	return (int)syscall(SYS_connect, fd, &moved, sizeof(moved));
}

static void trace_request(void)
{
	struct ibacm_message request = ibacm_last_request();
	size_t length = IBACM_HEADER_LENGTH;

	printf("requests: %d\n", ibacm_request_count());
	for (const struct ibacm_entry *entry = request.entries; length < request.length; entry++) {
		printf("asked: flags=%#x type=%u", entry->flags, entry->type);
		trace_bytes("address", entry->address, sizeof(entry->address));
		putchar('\n');
		length += sizeof(*entry);
	}
}

static void connect_by_its_route(enum ibacm_transport transport, int family)
{
	ibacm_start(transport, ibacm_answer);
	trace_events();

	struct cm_pair pair = cm_open(family);

	trace_request();
	TRACE_TRUE(pair.client->route.path_rec->hop_limit == IBACM_HOP_LIMIT);
	TRACE_TRUE(cm_query_qp(pair.server->qp).path_mtu == IBV_MTU_512);
}

CASE(route_over_the_unix_socket)
{
	connect_by_its_route(IBACM_UNIX, AF_INET);
}

CASE(route_over_tcp)
{
	connect_by_its_route(IBACM_TCP, AF_INET6);
}

static struct rdma_addrinfo *look_up(const char *node, struct rdma_addrinfo hints)
{
	struct rdma_addrinfo *found = NULL;

	CHECK_EQ(rdma_getaddrinfo(node, node ? address_service() : NULL, &hints, &found), 0);
	trace_request();
	trace_addrinfo(found);
	return found;
}

static void trace_look_up(const char *node, struct rdma_addrinfo hints)
{
	rdma_freeaddrinfo(look_up(node, hints));
}

CASE(routes_af_ib_entries_and_connect_data)
{
	const char *ipv4 = case_setting("COMPAT_SERVER_ADDR"),
		   *ipv6 = case_setting("COMPAT_SERVER_ADDR6");
	struct ibv_path_data wanted = { .path = { .pkey = 0x0180, .tclass = 8 } };
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP };

	ibacm_start(IBACM_UNIX, ibacm_answer);
	trace_look_up(ipv4, hints);
	trace_look_up(ipv6, hints);
	trace_look_up(ipv4, (struct rdma_addrinfo){ .ai_flags = RAI_PASSIVE });
	trace_look_up(ipv4,
		      (struct rdma_addrinfo){ .ai_flags = RAI_NOROUTE, .ai_qp_type = IBV_QPT_UD });
	trace_look_up(ipv6, (struct rdma_addrinfo){ .ai_flags = RAI_NUMERICHOST | RAI_FAMILY,
						    .ai_family = AF_IB });

	hints.ai_src_addr = address_of(ipv4, 99);
	hints.ai_src_len = address_length(hints.ai_src_addr);
	hints.ai_route = &wanted;
	hints.ai_route_len = sizeof(wanted);
	trace_look_up(ipv4, hints);
	hints.ai_route = &wanted.path;
	hints.ai_route_len = sizeof(wanted.path);
	trace_look_up(ipv4, hints);

	trace_look_up(NULL, (struct rdma_addrinfo){
			      .ai_family = AF_IB,
			      .ai_port_space = RDMA_PS_IB,
			      .ai_src_addr = address_of_client(AF_IB),
			      .ai_src_len = sizeof(struct sockaddr_ib),
			      .ai_dst_addr = address_of_server(AF_IB),
			      .ai_dst_len = sizeof(struct sockaddr_ib),
		      });
}

static void add_an_alternate_path(int client, struct ibacm_message *answer)
{
	answer->entries[2] = answer->entries[1];
	answer->entries[1] = answer->entries[0];
	answer->entries[1].flags = IBV_PATH_FLAG_ALTERNATE | IBV_PATH_FLAG_BIDIRECTIONAL;
	answer->length += sizeof(struct ibacm_entry);
	ibacm_answer(client, answer);
}

static void have_no_data(int client, struct ibacm_message *answer)
{
	answer->status = 3;
	answer->length = IBACM_HEADER_LENGTH;
	ibacm_answer(client, answer);
}

CASE(two_paths_and_none)
{
	const char *node = case_setting("COMPAT_SERVER_ADDR");
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP };

	ibacm_start(IBACM_UNIX, add_an_alternate_path);
	trace_look_up(node, hints);
	ibacm_behave(have_no_data);
	trace_look_up(node, hints);
	trace_events();
	cm_client(RDMA_PS_TCP, address_of_client(AF_INET), address_of_server(AF_INET));
}

CASE(endpoint_uses_the_route_it_is_given)
{
	struct rdma_cm_id *id = NULL;

	ibacm_start(IBACM_UNIX, ibacm_answer);

	struct rdma_addrinfo *found =
		look_up(case_setting("COMPAT_SERVER_ADDR"),
			(struct rdma_addrinfo){ .ai_port_space = RDMA_PS_TCP });

	CHECK_EQ(rdma_create_ep(&id, found->ai_next, NULL, NULL), 0);
	trace_id(id);
	TRACE(ibacm_request_count());
	rdma_freeaddrinfo(found);
}
