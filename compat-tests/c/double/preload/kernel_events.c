/* The event queue, and the multicast groups whose events it also counts. */
#include <fcntl.h>
#include <string.h>

#include "kernel.h"

enum { MAX_EVENTS = 64 };

static struct group {
	struct kernel_id *id;
	uint64_t uid;
	uint32_t events_reported;
} groups[MAX_HANDLES];
static struct queued {
	struct kernel_id *id; /* null once delivered */
	struct group *group;
	struct ucma_abi_event_resp body;
} events[MAX_EVENTS];
static int group_count, event_count;

void kernel_respond(uint64_t response, uint32_t value)
{
	*(uint32_t *)(uintptr_t)response = value;
}

struct ucma_abi_event_resp *kernel_queue(struct kernel_id *id, int event)
{
	CHECK(event_count < MAX_EVENTS);

	struct queued *queued = &events[event_count++];
	struct ucma_abi_event_resp *body = &queued->body;

	queued->id = id;
	*body = (struct ucma_abi_event_resp){ .uid = id->uid, .id = id->handle, .event = event };
	if (script.failure_status) {
		body->event = script.failure_event;
		body->status = script.failure_status;
		script.failure_status = 0;
	}
	if (body->event == RDMA_CM_EVENT_MULTICAST_JOIN ||
	    body->event == RDMA_CM_EVENT_MULTICAST_ERROR) {
		queued->group = &groups[group_count - 1];
		body->uid = queued->group->uid;
		body->id = group_count - 1;
	}
	return body;
}

int kernel_get_event(int channel, const struct ucma_abi_get_event *command)
{
	for (struct queued *queued = events; queued < events + event_count; queued++) {
		if (!queued->id || queued->id->channel != channel)
			continue;
		memcpy((void *)(uintptr_t)command->response, &queued->body,
		       script.short_replies ? offsetof(struct ucma_abi_event_resp, ece)
					    : sizeof(queued->body));
		queued->id->events_reported++;
		queued->id = NULL;
		if (queued->group)
			queued->group->events_reported++;
		return 0;
	}
	if (!(fcntl(channel, F_GETFL) & O_NONBLOCK))
		FAIL("waiting for an event that will never come");
	return EAGAIN;
}

void kernel_fill_from_peer(struct kernel_id *id, struct ucma_abi_event_resp *event)
{
	if (id->qp_type == IBV_QPT_UD) {
		event->param.ud = (struct ucma_abi_ud_param){
			.qp_num = PEER_QP,
			.qkey = PEER_QKEY,
			.ah_attr = kernel_address_handle(0),
		};
		return;
	}
	/* More reads than the adapter can start. */
	event->param.conn = (struct ucma_abi_conn_param){
		.qp_num = PEER_QP,
		.private_data = "peer",
		.private_data_len = 56,
		.retry_count = 6,
		.rnr_retry_count = 5,
		.responder_resources = id->responder_resources = 4,
		.initiator_depth = id->initiator_depth = id->state == REQUESTED ? 40 : 2,
	};
	event->ece = (struct ucma_abi_ece){ script.peer_ece.vendor_id, script.peer_ece.options };
}

int kernel_join(struct kernel_id *id, const void *address, uint64_t uid, uint64_t response,
		int flags)
{
	if (!id->has_device)
		return EINVAL;
	CHECK(group_count < MAX_HANDLES);
	printf("kernel: join %d flags=%d", group_count, flags);
	trace_address("group", address);
	putchar('\n');
	groups[group_count] = (struct group){ .id = id, .uid = uid };
	kernel_respond(response, group_count++);

	struct ucma_abi_event_resp *event = kernel_queue(id, RDMA_CM_EVENT_MULTICAST_JOIN);

	if (!event->status) {
		kernel_fill_from_peer(id, event);
		kernel_gid(event->param.ud.ah_attr.grh.dgid, "ff12:401b:8001::1");
		event->param.ud.ah_attr.dlid = 0xc000 + group_count;
	}
	return 0;
}

int kernel_leave(const struct ucma_abi_destroy_id *command)
{
	if (command->id >= MAX_HANDLES || !groups[command->id].id)
		return ENOENT;
	printf("kernel: leave %u\n", command->id);
	groups[command->id].id = NULL;
	kernel_respond(command->response, groups[command->id].events_reported);
	return 0;
}
