/* Running out of memory, locked memory or descriptors at each step of the connection manager. */
#include <sys/resource.h>

#include <rdma/rdma_verbs.h>

#include "cm.h"
#include "container.h"
#include "support/trials.h"

static struct held {
	struct ibv_context **devices;
	struct rdma_event_channel *channel;
	struct rdma_addrinfo *passive, *active;
	struct rdma_cm_id *listener, *client, *server, *member;
} held;

static void release(void)
{
	struct rdma_cm_id *ids[] = { held.member, held.server, held.client, held.listener };

	for (int i = 0; i < 4; i++)
		if (ids[i])
			rdma_destroy_ep(ids[i]);
	if (held.channel)
		rdma_destroy_event_channel(held.channel);
	rdma_freeaddrinfo(held.passive);
	rdma_freeaddrinfo(held.active);
	rdma_free_devices(held.devices);
	held = (struct held){ 0 };
}

/* Fails as a call would if another event comes instead. */
static int expect(enum rdma_cm_event_type wanted)
{
	struct rdma_cm_event *event;

	if (rdma_get_cm_event(held.channel, &event))
		return -1;

	struct rdma_cm_event seen = *event;

	CHECK_EQ(rdma_ack_cm_event(event), 0);
	if (seen.listen_id)
		held.server = seen.id;
	/* A listener that cannot set a request up rejects it, and carries on. */
	errno = seen.event == RDMA_CM_EVENT_REJECTED ? trial_shortage : -seen.status;
	return seen.event == wanted ? 0 : -1;
}

static int create_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attributes = cm_qp_attributes(id->qp_type);
	int result = rdma_create_qp(id, NULL, &attributes);

	if (result)
		CHECK(!attributes.send_cq && !attributes.recv_cq && !id->send_cq && !id->recv_cq &&
		      !id->send_cq_channel && !id->recv_cq_channel && !id->qp);
	return result;
}

static bool accept_fails(void)
{
	return rdma_accept(held.server, NULL) || expect(RDMA_CM_EVENT_ESTABLISHED) ||
	       expect(RDMA_CM_EVENT_ESTABLISHED);
}

static bool events_fail(void)
{
	struct sockaddr *server = address_of_server(AF_INET);
	struct ibv_srq_init_attr shared = { .attr = { .max_wr = 4, .max_sge = 1 } };

	return !(held.channel = rdma_create_event_channel()) ||
	       rdma_create_id(held.channel, &held.client, NULL, RDMA_PS_TCP) ||
	       rdma_resolve_addr(held.client, NULL, server, CM_TIMEOUT_MS) ||
	       expect(RDMA_CM_EVENT_ADDR_RESOLVED) || rdma_resolve_route(held.client, CM_TIMEOUT_MS) ||
	       expect(RDMA_CM_EVENT_ROUTE_RESOLVED) ||
	       rdma_create_id(held.channel, &held.listener, NULL, RDMA_PS_TCP) ||
	       rdma_bind_addr(held.listener, server) || rdma_listen(held.listener, 1) ||
	       create_qp(held.client) || rdma_connect(held.client, NULL) ||
	       expect(RDMA_CM_EVENT_CONNECT_REQUEST) || rdma_create_srq(held.server, NULL, &shared) ||
	       create_qp(held.server) || accept_fails() || !(held.devices = rdma_get_devices(NULL));
}

static bool endpoints_fail(void)
{
	struct ibv_qp_init_attr listeners = cm_qp_attributes(IBV_QPT_RC), clients = listeners;
	struct rdma_addrinfo active = { .ai_port_space = RDMA_PS_TCP }, passive = active;
	const char *host = case_setting("COMPAT_SERVER_ADDR"), *port = address_service();

	passive.ai_flags = RAI_PASSIVE;
	return rdma_getaddrinfo(host, port, &passive, &held.passive) ||
	       rdma_create_ep(&held.listener, held.passive, NULL, &listeners) ||
	       rdma_listen(held.listener, 1) || rdma_getaddrinfo(host, port, &active, &held.active) ||
	       rdma_create_ep(&held.client, held.active, NULL, &clients) ||
	       !(held.channel = rdma_create_event_channel()) ||
	       rdma_migrate_id(held.client, held.channel) || rdma_connect(held.client, NULL) ||
	       rdma_get_request(held.listener, &held.server) ||
	       rdma_migrate_id(held.server, held.channel) || accept_fails();
}

static bool multicast_fails(void)
{
	struct sockaddr *group = address_of("239.1.1.1", 0);

	return !(held.devices = rdma_get_devices(NULL)) ||
	       rdma_create_id(NULL, &held.member, NULL, RDMA_PS_UDP) ||
	       rdma_bind_addr(held.member, address_of_client(AF_INET)) || create_qp(held.member) ||
	       rdma_join_multicast(held.member, group, NULL) ||
	       rdma_leave_multicast(held.member, group);
}

CASE(of_memory_with_events)
{
	lack_at_each_step(ENOMEM, events_fail, release);
}

CASE(of_memory_with_endpoints)
{
	lack_at_each_step(ENOMEM, endpoints_fail, release);
}

CASE(of_memory_with_multicast)
{
	lack_at_each_step(ENOMEM, multicast_fails, release);
}

CASE(of_descriptors_with_events)
{
	lack_at_each_step(EMFILE, events_fail, release);
}

CASE(of_descriptors_with_endpoints)
{
	lack_at_each_step(EMFILE, endpoints_fail, release);
}

/* Soft-RoCE pins nothing for its queues, so this shows that the library pins nothing itself. */
CASE(of_locked_memory)
{
	CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 }), 0);
	container_enter();
	CHECK(!endpoints_fail());
	CHECK(!ibv_reg_mr(held.client->pd, &held, sizeof(held), 0));
}
