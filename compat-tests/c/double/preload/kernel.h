/* The state that the parts of the scripted kernel share. Commands return 0 or an errno. */
#ifndef COMPAT_DOUBLE_KERNEL_H
#define COMPAT_DOUBLE_KERNEL_H

#include "double.h"

enum id_state {
	IDLE,
	BOUND,
	SERVICE_FOUND,
	ADDRESS_RESOLVED,
	ROUTE_RESOLVED,
	LISTENING,
	REQUESTED,
	REPLIED,
	CONNECTED
};

struct kernel_id {
	int channel; /* 0 once destroyed */
	uint32_t handle;
	uint64_t uid;
	enum id_state state;
	uint16_t ps;
	uint8_t qp_type;
	bool has_device, has_services;
	struct sockaddr_storage source, destination;
	uint32_t path_count, events_reported;
	uint8_t responder_resources, initiator_depth;
};

enum { MAX_HANDLES = 64, PEER_QP = 0x4242, PEER_QKEY = 0x5151 };

int kernel_command(int channel, const void *command, size_t length);

void kernel_respond(uint64_t response, uint32_t value);
/* Queues an event, or the failure that the script has in its place, for the caller to fill in. */
struct ucma_abi_event_resp *kernel_queue(struct kernel_id *id, int event);
void kernel_fill_from_peer(struct kernel_id *id, struct ucma_abi_event_resp *event);
int kernel_get_event(int channel, const struct ucma_abi_get_event *command);
int kernel_join(struct kernel_id *id, const void *address, uint64_t uid, uint64_t response,
		int flags);
int kernel_leave(const struct ucma_abi_destroy_id *command);

int kernel_query(const struct kernel_id *id, const struct ucma_abi_query *command);
int kernel_qp_attributes(const struct kernel_id *id, const struct ucma_abi_init_qp_attr *command);

void kernel_gid(void *gid, const char *text);
/* The way to the peer by the primary (0) or the alternate (1) path. */
struct ib_uverbs_ah_attr kernel_address_handle(int path);

#endif
