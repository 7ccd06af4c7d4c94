/* A GID table with holes and with RoCE v1 twins, through plain verbs and under datagram sockets. */
#include "support/plain.h"

int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *type);

enum { ENTRIES = 64 };

static struct rdma_cm_id *bound(void)
{
	return cm_bound_id("id", RDMA_PS_UDP, address_of_client(AF_INET));
}

CASE(every_query_shows_the_same_table)
{
	struct ibv_context *device = bound()->verbs;
	struct ibv_gid_entry table[ENTRIES], entry;
	int count = ibv_query_gid_table(device, table, ENTRIES, 0), next = 0, holes = 0;

	for (uint32_t index = 0; next < count; index++) {
		bool is_hole = table[next].gid_index != index;
		union ibv_gid gid, none = { 0 };
		int is_v2;

		CHECK_EQ(ibv_query_gid_ex(device, 1, index, &entry, 0), is_hole ? ENODATA : 0);
		OK(ibv_query_gid(device, 1, index, &gid));
		OK(ibv_query_gid_type(device, 1, index, &is_v2));
		CHECK(!memcmp(&gid, is_hole ? &none : &table[next].gid, sizeof(gid)));
		CHECK_EQ(is_v2, !is_hole && table[next].gid_type == IBV_GID_TYPE_ROCE_V2);
		CHECK(is_hole || !memcmp(&entry, &table[next], sizeof(entry)));
		holes += is_hole;
		next += !is_hole;
	}
	CHECK(count >= 4 && holes >= 4);

	int v1_first = 0, v2_first = 0;

	for (int i = 1; i < count; i++)
		if (!memcmp(&table[i - 1].gid, &table[i].gid, sizeof(table[i].gid)))
			*(table[i].gid_type == IBV_GID_TYPE_ROCE_V2 ? &v1_first : &v2_first) += 1;
	CHECK(is("irdma_roce") ? !v1_first && !v2_first : v1_first && v2_first);
}

/* A handle to the id's own address, from its entry of this type; from a hole if there is none. */
static struct ibv_ah *handle_from(struct rdma_cm_id *id, enum ibv_gid_type type)
{
	struct ibv_ah_attr path = { .grh = { .dgid = id->route.addr.addr.ibaddr.sgid, .hop_limit = 1 },
				    .is_global = 1, .port_num = 1 };
	struct ibv_gid_entry table[ENTRIES];
	int count = ibv_query_gid_table(id->verbs, table, ENTRIES, 0);

	CHECK(count > 0 && table[0].gid_index > 0);
	for (int i = 0; i < count; i++)
		if (table[i].gid_type == type && !memcmp(&table[i].gid, &path.grh.dgid, sizeof(union ibv_gid)))
			path.grh.sgid_index = table[i].gid_index;
	return ibv_create_ah(id->pd, &path);
}

static void use_the_v1_entry(void)
{
	CHECK(!handle_from(bound(), IBV_GID_TYPE_ROCE_V1));
}

CASE(only_the_v2_entry_makes_an_address_handle)
{
	CHECK_EQ(breaks_rule(use_the_v1_entry, "RoCE v1"), !is("irdma_roce"));

	struct rdma_cm_id *id = bound();

	CHECK(handle_from(id, IBV_GID_TYPE_ROCE_V2));
	CHECK(!handle_from(id, IBV_GID_TYPE_IB) && errno == ENODATA);
}

CASE(the_connection_manager_names_the_v2_entry)
{
	struct cm_pair pair = connected();
	struct ibv_gid_entry entry;

	OK(ibv_query_gid_ex(pair.client->verbs, 1, cm_query_qp(pair.client->qp).ah_attr.grh.sgid_index, &entry, 0));
	CHECK_EQ(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
	CHECK(!memcmp(&entry.gid, &pair.client->route.addr.addr.ibaddr.sgid, sizeof(entry.gid)));

	struct cm_pair datagrams = cm_prepare(RDMA_PS_UDP, AF_INET6);

	cm_request(&datagrams, NULL);
	cm_create_qp(datagrams.server);
	OK(rdma_accept(datagrams.server, NULL));

	struct rdma_cm_event *event = cm_await(datagrams.client, RDMA_CM_EVENT_ESTABLISHED);

	cm_send(datagrams.client->qp, datagrams.server->qp, &event->param.ud);
}

/* A socket that falls back to UDP would deliver them too, so the model's count decides. */
static bool round_trip_is_by_rdma(int a, int b)
{
	long before = driver_counts().sends;

	pass_datagram(a, b, 100);
	pass_datagram(b, a, 100);
	return driver_counts().sends - before >= 2 && driver_counts().address_handles >= 2;
}

static void check_datagrams(int family)
{
	int a = bound_socket(client_address(family), SOCK_DGRAM);
	int b = bound_socket(server_address(family), SOCK_DGRAM);

	for (int i = 0; i < 10; i++)
		WAIT_UNTIL(round_trip_is_by_rdma(a, b));
}

CASE(ipv4_datagram_sockets_find_their_entries)
{
	check_datagrams(AF_INET);
}

CASE(ipv6_datagram_sockets_find_their_entries)
{
	check_datagrams(AF_INET6);
}
