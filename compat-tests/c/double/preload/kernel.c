/* The commands that change an id, after drivers/infiniband/core/{ucma,cma}.c, and the peer. */
#include "kernel.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <string.h>

union command {
	struct ucma_abi_cmd_hdr header;
	struct ucma_abi_create_id create;
	struct ucma_abi_destroy_id destroy;
	struct ucma_abi_bind bind;
	struct ucma_abi_resolve_addr resolve;
	struct ucma_abi_resolve_route route;
	struct ucma_abi_query query;
	struct ucma_abi_connect connect;
	struct ucma_abi_listen listen;
	struct ucma_abi_accept accept;
	struct ucma_abi_reject reject;
	struct ucma_abi_disconnect disconnect;
	struct ucma_abi_init_qp_attr qp;
	struct ucma_abi_get_event event;
	struct ucma_abi_set_option option;
	struct ucma_abi_notify notify;
	struct ucma_abi_join_mcast join;
	struct ucma_abi_migrate_id migrate;
	struct ucma_abi_resolve_ib_service service;
};

static struct kernel_id ids[MAX_HANDLES], *newest_listener, *last_used;
static int id_count;

/* Queues the event and, unless the script made it a failure, moves the id on. */
static int advance(struct kernel_id *id, int event, enum id_state state)
{
	if (!kernel_queue(id, event)->status)
		id->state = state;
	return 0;
}

static struct kernel_id *new_id(struct kernel_id id)
{
	CHECK(id_count < MAX_HANDLES);
	id.handle = id_count;
	ids[id_count] = id;
	return &ids[id_count++];
}

static int create(int channel, const struct ucma_abi_create_id *command)
{
	struct kernel_id id = { .channel = channel, .uid = command->uid, .ps = command->ps };

	if (id.ps == RDMA_PS_IB)
		id.qp_type = command->qp_type;
	else
		id.qp_type = id.ps == RDMA_PS_TCP ? IBV_QPT_RC : IBV_QPT_UD;
	kernel_respond(command->response, new_id(id)->handle);
	return 0;
}

static void store(struct sockaddr_storage *to, const void *address)
{
	memcpy(to, address, address_length(address));
}

static int bind_to(struct kernel_id *id, const void *address, size_t length)
{
	const struct sockaddr_ib *ib = address;

	if (id->state != IDLE || !length || length != address_length(address))
		return EINVAL;
	store(&id->source, address);
	id->has_device = ib->sib_family != AF_IB || !ib_addr_any(&ib->sib_addr);
	id->state = BOUND;
	return 0;
}

static int resolve(struct kernel_id *id, const struct sockaddr *source,
		   const struct sockaddr *destination)
{
	struct sockaddr *chosen = destination->sa_family == AF_IB
					  ? address_as_ib(address_of(LOCAL_GID, 4000))
					  : address_of(LOCAL_IP, 4000);

	if (id->state > SERVICE_FOUND)
		return EINVAL;
	printf("kernel: resolve");
	trace_address("src", source);
	trace_address("dst", destination);
	putchar('\n');
	if (id->state == IDLE)
		store(&id->source, source->sa_family ? source : chosen);
	store(&id->destination, destination);
	id->has_device = true;
	return advance(id, RDMA_CM_EVENT_ADDR_RESOLVED, ADDRESS_RESOLVED);
}

static int route(struct kernel_id *id, uint32_t path_count)
{
	if (id->state != ADDRESS_RESOLVED)
		return EINVAL;
	id->path_count = path_count;
	return advance(id, RDMA_CM_EVENT_ROUTE_RESOLVED, ROUTE_RESOLVED);
}

static int set_option(struct kernel_id *id, const struct ucma_abi_set_option *command)
{
	printf("kernel: option %u/%u", command->level, command->optname);
	trace_bytes("value", (void *)(uintptr_t)command->optval, command->optlen);
	putchar('\n');
	return command->level == RDMA_OPTION_IB ? route(id, 1) : 0;
}

static int find_service(struct kernel_id *id, const struct ucma_abi_ib_service *service)
{
	struct sockaddr_ib found = { .sib_family = AF_IB,
				     .sib_pkey = htons(PKEY),
				     .sib_sid = htobe64(0x1000) };

	if (!id->has_device || id->state != BOUND)
		return EINVAL;
	printf("kernel: find service flags=%u id=%#" PRIx64 " name=%.64s", service->flags,
	       (uint64_t)service->service_id, (const char *)service->service_name);
	trace_address("from", (struct sockaddr *)&id->source);
	putchar('\n');
	if (!script.service_records) {
		kernel_queue(id, RDMA_CM_EVENT_ADDRINFO_ERROR)->status = -ENOENT;
		return 0;
	}
	kernel_gid(&found.sib_addr, PEER_GID);
	store(&id->destination, &found);
	id->has_services = true;
	return advance(id, RDMA_CM_EVENT_ADDRINFO_RESOLVED, SERVICE_FOUND);
}

static void trace_sent(const char *what, const struct ucma_abi_conn_param *sent,
		       const struct ucma_abi_ece *ece)
{
	printf("kernel: %s valid=%u qp=%#x srq=%u responder=%u initiator=%u flow_control=%u retries=%u/%u",
	       what, sent->valid, sent->qp_num, sent->srq, sent->responder_resources,
	       sent->initiator_depth, sent->flow_control, sent->retry_count, sent->rnr_retry_count);
	trace_bytes("data", sent->private_data, sent->private_data_len);
	printf(" ece=%#x/%#x\n", ece->vendor_id, ece->attr_mod);
}

static int connect_to_peer(struct kernel_id *id, const struct ucma_abi_connect *command)
{
	bool datagram = id->qp_type == IBV_QPT_UD;

	if (id->state != ROUTE_RESOLVED || !command->conn_param.valid)
		return EINVAL;
	trace_sent("connect", &command->conn_param, &command->ece);
	id->state = REPLIED;
	kernel_fill_from_peer(id, kernel_queue(id, datagram ? RDMA_CM_EVENT_ESTABLISHED
							    : RDMA_CM_EVENT_CONNECT_RESPONSE));
	return 0;
}

static int accept_peer(struct kernel_id *id, const struct ucma_abi_accept *command)
{
	if (id->state != (command->conn_param.valid ? REQUESTED : REPLIED))
		return EINVAL;
	trace_sent("accept", &command->conn_param, &command->ece);
	id->state = CONNECTED;
	if (command->conn_param.valid) {
		id->uid = command->uid;
		kernel_queue(id, RDMA_CM_EVENT_ESTABLISHED);
	}
	return 0;
}

void peer_connects(void)
{
	struct kernel_id *id = new_id(*newest_listener);
	struct ucma_abi_event_resp *event =
		kernel_queue(newest_listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	bool ib = id->source.ss_family == AF_IB;

	id->uid = id->events_reported = 0;
	id->state = REQUESTED;
	id->path_count = 1 + script.alternate_path;
	store(&id->destination,
	      ib ? address_as_ib(address_of(PEER_GID, 5000)) : address_of(PEER_IP, 5000));
	event->id = id->handle;
	kernel_fill_from_peer(id, event);
}

void peer_causes(enum rdma_cm_event_type event, int status)
{
	kernel_queue(last_used, event)->status = status;
}

static int run_on(struct kernel_id *id, int channel, const union command *c)
{
	switch (c->header.cmd) {
	case UCMA_CMD_DESTROY_ID:
	case UCMA_CMD_MIGRATE_ID:
		id->channel = c->header.cmd == UCMA_CMD_MIGRATE_ID ? channel : 0;
		kernel_respond(c->destroy.response, id->events_reported);
		return 0;
	case UCMA_CMD_BIND:
		return bind_to(id, &c->bind.addr, c->bind.addr_size);
	case UCMA_CMD_RESOLVE_ADDR:
		return resolve(id, (const void *)&c->resolve.src_addr,
			       (const void *)&c->resolve.dst_addr);
	case UCMA_CMD_RESOLVE_ROUTE:
		return route(id, 1 + script.alternate_path);
	case UCMA_CMD_RESOLVE_IB_SERVICE:
		return find_service(id, &c->service.ibs);
	case UCMA_CMD_QUERY:
		return kernel_query(id, &c->query);
	case UCMA_CMD_INIT_QP_ATTR:
		return kernel_qp_attributes(id, &c->qp);
	case UCMA_CMD_SET_OPTION:
		return set_option(id, &c->option);
	case UCMA_CMD_LISTEN:
		newest_listener = id;
		id->state = LISTENING;
		return 0;
	case UCMA_CMD_CONNECT:
		return connect_to_peer(id, &c->connect);
	case UCMA_CMD_ACCEPT:
		return accept_peer(id, &c->accept);
	case UCMA_CMD_REJECT:
		printf("kernel: reject reason=%u\n", c->reject.reason);
		return 0;
	case UCMA_CMD_NOTIFY:
		printf("kernel: notify %u\n", c->notify.event);
		return 0;
	case UCMA_CMD_DISCONNECT:
		puts("kernel: disconnect");
		return id->state == CONNECTED ? advance(id, RDMA_CM_EVENT_DISCONNECTED, CONNECTED)
					      : EINVAL;
	default:
		return kernel_join(id, &c->join.addr, c->join.uid, c->join.response,
				   c->join.join_flags);
	}
}

/* The commands that name an id, and where. */
#define NAMES_ID(name, member) [UCMA_CMD_##name] = { #name, offsetof(union command, member.id) }
static const struct {
	const char *name;
	size_t handle_offset;
} id_commands[] = {
	NAMES_ID(DESTROY_ID, destroy),
	NAMES_ID(RESOLVE_ROUTE, route),
	NAMES_ID(CONNECT, connect),
	NAMES_ID(LISTEN, listen),
	NAMES_ID(ACCEPT, accept),
	NAMES_ID(REJECT, reject),
	NAMES_ID(DISCONNECT, disconnect),
	NAMES_ID(INIT_QP_ATTR, qp),
	NAMES_ID(SET_OPTION, option),
	NAMES_ID(NOTIFY, notify),
	NAMES_ID(MIGRATE_ID, migrate),
	NAMES_ID(QUERY, query),
	NAMES_ID(BIND, bind),
	NAMES_ID(RESOLVE_ADDR, resolve),
	NAMES_ID(JOIN_MCAST, join),
	NAMES_ID(RESOLVE_IB_SERVICE, service),
};

int kernel_command(int channel, const void *command, size_t length)
{
	uint32_t handle;
	union command c = { 0 };

	memcpy(&c, command, length < sizeof(c) ? length : sizeof(c));
	if (c.header.cmd > script.last_command || c.header.in + sizeof(c.header) > length)
		return EINVAL;
	if (c.header.cmd == UCMA_CMD_CREATE_ID)
		return create(channel, &c.create);
	if (c.header.cmd == UCMA_CMD_GET_EVENT)
		return kernel_get_event(channel, &c.event);
	if (c.header.cmd == UCMA_CMD_LEAVE_MCAST)
		return kernel_leave(&c.destroy);
	if (!id_commands[c.header.cmd].name)
		FAIL("the double does not model command %u", c.header.cmd);
	if (scripted_error(id_commands[c.header.cmd].name))
		return errno;
	memcpy(&handle, (char *)&c + id_commands[c.header.cmd].handle_offset, sizeof(handle));
	if (handle >= MAX_HANDLES || !ids[handle].channel)
		return ENOENT;
	if (ids[handle].channel !=
	    (c.header.cmd == UCMA_CMD_MIGRATE_ID ? (int)c.migrate.fd : channel))
		return EINVAL;
	last_used = &ids[handle];
	return run_on(last_used, channel, &c);
}
