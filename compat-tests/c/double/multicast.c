/* Which joins attach the QP, and to what. */
#include "preload/double.h"

static struct rdma_cm_id *member(void)
{
	struct rdma_cm_id *id = cm_bound_id("member", RDMA_PS_UDP, address_of(LOCAL_IP, 0));

	cm_create_qp(id);
	return id;
}

static void join(struct rdma_cm_id *id, struct sockaddr *group, uint32_t flags)
{
	struct rdma_cm_join_mc_attr_ex attributes = {
		RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
		flags,
		group,
	};

	if (!TRACE(rdma_join_multicast_ex(id, &attributes, (void *)"group")))
		rdma_ack_cm_event(cm_next_event(id->channel));
}

static void leave_and_close(struct rdma_cm_id *id, struct sockaddr *group)
{
	TRACE(rdma_leave_multicast(id, group));
	cm_free_id(id);
	trace_live_objects();
}

CASE(full_members_attach_and_senders_do_not)
{
	struct sockaddr *full = address_of("239.1.1.1", 0),
			*sender = address_as_ib(address_of("ff12::2", 0));
	struct rdma_cm_id *id = member();

	join(id, full, RDMA_MC_JOIN_FLAG_FULLMEMBER);
	join(id, sender, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
	TRACE(rdma_leave_multicast(id, sender));
	leave_and_close(id, full);
}

CASE(group_lost_after_joining)
{
	struct sockaddr *group = address_of("239.1.1.1", 0);
	struct rdma_cm_id *id = member();

	join(id, group, RDMA_MC_JOIN_FLAG_FULLMEMBER);
	peer_causes(RDMA_CM_EVENT_MULTICAST_ERROR, -ENETRESET);
	cm_expect(id, RDMA_CM_EVENT_MULTICAST_ERROR);
	leave_and_close(id, group);
}

CASE(refused_by_the_kernel_or_the_adapter)
{
	struct sockaddr *group = address_of("239.1.1.1", 0);
	struct rdma_cm_id *id = member();

	script_failure("JOIN_MCAST", ENOMEM);
	join(id, group, RDMA_MC_JOIN_FLAG_FULLMEMBER);
	TRACE(rdma_leave_multicast(id, group));
	script_failure("attach", ENOSPC);
	join(id, group, RDMA_MC_JOIN_FLAG_FULLMEMBER);
	cm_free_id(id);
}

CASE(qp_destroyed_while_it_is_attached)
{
	struct rdma_cm_id *id = member();

	join(id, address_of("239.1.1.1", 0), RDMA_MC_JOIN_FLAG_FULLMEMBER);
	cm_free_id(id);
	trace_live_objects();
}
