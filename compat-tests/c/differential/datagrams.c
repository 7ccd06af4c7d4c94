/* UD: looking up a service, and multicast. */
#include "trace.h"

static void look_up_and_send(int family)
{
	trace_events();

	struct cm_pair pair = cm_prepare(RDMA_PS_UDP, family);

	cm_request(&pair,
		   &(struct rdma_conn_param){ .private_data = "who", .private_data_len = 3 });
	cm_create_qp(pair.server);
	trace_id(pair.server);
	TRACE(rdma_accept(pair.server, &(struct rdma_conn_param){ .private_data = "me",
								  .private_data_len = 2 }));

	struct rdma_cm_event *event = cm_await(pair.client, RDMA_CM_EVENT_ESTABLISHED);

	cm_send(pair.client->qp, pair.server->qp, &event->param.ud);
	rdma_ack_cm_event(event);
	cm_expect_nothing(pair.server);
	cm_free_ends(&pair);
}

CASE(ipv4)
{
	look_up_and_send(AF_INET);
}

CASE(ipv6)
{
	look_up_and_send(AF_INET6);
}

CASE(without_qps)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_UDP, AF_INET);

	trace_events();
	TRACE(rdma_connect(pair.client, NULL));
	pair.server = cm_take_request(pair.listener);
	TRACE(rdma_accept(pair.server, &(struct rdma_conn_param){ .qp_num = 77 }));

	struct rdma_cm_event *event = cm_await(pair.client, RDMA_CM_EVENT_ESTABLISHED);

	TRACE(event->param.ud.qp_num);
}

CASE(rejected)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_UDP, AF_INET);

	cm_request(&pair, NULL);
	trace_events();
	TRACE(rdma_reject(pair.server, "no", 2));
	cm_expect(pair.client, RDMA_CM_EVENT_UNREACHABLE);
}

static struct sockaddr *group(void)
{
	return address_of("239.1.1.1", 0);
}

static int join_as(struct rdma_cm_id *id, uint32_t mask, uint32_t flags, struct sockaddr *address)
{
	struct rdma_cm_join_mc_attr_ex attributes = { mask, flags, address };

	return rdma_join_multicast_ex(id, &attributes, (void *)"extended");
}

enum { BOTH = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS };

/* Joining announces the group on the link, so it is kept to the guest. */
static struct rdma_cm_id *member(void)
{
	case_setting("COMPAT_DISPOSABLE");
	return cm_bound_id("member", RDMA_PS_UDP, address_of_client(AF_INET));
}

CASE(join_and_leave)
{
	struct rdma_cm_id *id = member();
	struct sockaddr *other = address_of("239.1.1.2", 0);

	trace_events();
	cm_create_qp(id);
	TRACE(rdma_join_multicast(id, group(), (void *)"plain"));
	cm_expect(id, RDMA_CM_EVENT_MULTICAST_JOIN);
	TRACE(join_as(id, BOTH, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, other));
	cm_expect(id, RDMA_CM_EVENT_MULTICAST_JOIN);
	TRACE(rdma_leave_multicast(id, group()));
	TRACE(rdma_leave_multicast(id, group()));
	TRACE(rdma_leave_multicast(id, other));
	/* The kernel refuses to destroy a QP that is still attached. */
	TRACE(ibv_destroy_qp(id->qp));
}

CASE(join_without_a_qp_and_synchronously)
{
	struct rdma_cm_id *id = member();

	TRACE(rdma_join_multicast(id, group(), (void *)"unseen"));
	TRACE(rdma_leave_multicast(id, group()));
	cm_expect_nothing(id);
	TRACE(rdma_migrate_id(id, NULL));
	TRACE(join_as(id, BOTH, RDMA_MC_JOIN_FLAG_FULLMEMBER, group()));
	trace_event(id->event);
	TRACE(rdma_destroy_id(id));
}

CASE(refused_joins)
{
	struct rdma_cm_id *id = member(), *unbound = cm_new_id("unbound", RDMA_PS_UDP);
	struct sockaddr_storage storage = { .ss_family = AF_UNIX };
	struct sockaddr *local = (struct sockaddr *)&storage;

	TRACE(rdma_join_multicast(unbound, group(), NULL));
	TRACE(rdma_leave_multicast(unbound, group()));
	TRACE(rdma_join_multicast(id, NULL, NULL));
	TRACE(rdma_join_multicast(id, local, NULL));
	TRACE(rdma_leave_multicast(id, NULL));
	TRACE(rdma_leave_multicast(id, local));
	TRACE(join_as(id, RDMA_CM_JOIN_MC_ATTR_ADDRESS, 0, group()));
	TRACE(join_as(id, RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS, 0, group()));
	TRACE(join_as(id, BOTH | RDMA_CM_JOIN_MC_ATTR_RESERVED, 0, group()));
	TRACE(join_as(id, BOTH, RDMA_MC_JOIN_FLAG_RESERVED, group()));
	TRACE(join_as(id, BOTH, 0, NULL));
}
