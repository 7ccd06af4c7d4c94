/* The commands that only report, after drivers/infiniband/core/{ucma,cma,cm}.c. */
#include <arpa/inet.h>
#include <string.h>

#include "kernel.h"

void kernel_gid(void *gid, const char *text)
{
	CHECK_EQ(inet_pton(AF_INET6, text, gid), 1);
}

static void *response_of(uint64_t response)
{
	return (void *)(uintptr_t)response;
}

/* A kernel that predates the device index leaves that field alone. */
static int respond(const struct ucma_abi_query *command, const void *response, size_t size,
		   size_t old_size)
{
	if (command->out < old_size)
		return ENOSPC;
	size = script.short_replies ? old_size : size;
	memcpy(response_of(command->response), response, size < command->out ? size : command->out);
	return 0;
}

static void as_gid(struct sockaddr_storage *address, const char *gid)
{
	struct sockaddr_ib ib = { .sib_family = AF_IB, .sib_pkey = htons(PKEY) };

	if (gid)
		kernel_gid(&ib.sib_addr, gid);
	if (address->ss_family != AF_IB)
		memcpy(address, &ib, sizeof(ib));
}

static const char *peer_gid(const struct kernel_id *id)
{
	return id->destination.ss_family ? PEER_GID : NULL;
}

static int query_addresses(const struct kernel_id *id, const struct ucma_abi_query *command)
{
	struct ucma_abi_query_addr_resp response = { .src_addr = id->source,
						     .dst_addr = id->destination };

	if (id->has_device) {
		response.node_guid = GUID;
		response.ibdev_index = IB_DEVICE_INDEX;
		response.port_num = ACTIVE_PORT;
		response.pkey = htons(PKEY);
	}
	if (command->option == UCMA_QUERY_GID) {
		as_gid(&response.src_addr, id->has_device ? LOCAL_GID : NULL);
		as_gid(&response.dst_addr, peer_gid(id));
	}
	response.src_size = address_length((struct sockaddr *)&response.src_addr);
	response.dst_size = address_length((struct sockaddr *)&response.dst_addr);
	return respond(command, &response, sizeof(response),
		       offsetof(__typeof__(response), ibdev_index));
}

/* Every field has its own value, so that a swap shows. */
static struct ibv_path_data path_number(int index)
{
	struct ibv_path_data data = {
		.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
		.path = {
			.dlid = htons(0x109 + index),
			.slid = htons(0x201 + index),
			.flowlabel_hoplimit = htonl(0xabcde << 8 | 61),
			.tclass = 24,
			.reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 3,
			.pkey = htons(PKEY),
			.qosclass_sl = htons(0x7a5 + index),
			.mtu = 2 << 6 | IBV_MTU_2048,
			.rate = 1 << 6 | IBV_RATE_100_GBPS,
			.packetlifetime = 3 << 6 | 18,
			.preference = 9,
		},
	};

	kernel_gid(&data.path.sgid, LOCAL_GID);
	kernel_gid(&data.path.dgid, PEER_GID);
	return data;
}

/* Both lists are a count of all there are, followed by as many as fit. */
enum { LIST_HEADER = 8 };

static int query_paths(const struct kernel_id *id, const struct ucma_abi_query *command)
{
	struct ucma_abi_query_path_resp *response = response_of(command->response);
	struct ibv_path_data *paths = response_of(command->response + LIST_HEADER);

	response->num_paths = id->path_count;
	for (size_t i = 0;
	     i < id->path_count && LIST_HEADER + (i + 1) * sizeof(*paths) <= command->out; i++)
		paths[i] = path_number((int)i);
	return 0;
}

static int query_services(const struct kernel_id *id, const struct ucma_abi_query *command)
{
	struct ucma_user_service_rec *records = response_of(command->response + LIST_HEADER);
	int room = (int)((command->out - LIST_HEADER) / sizeof(*records));

	if (!id->has_services)
		return ENODATA;
	for (int i = 0; i < script.service_records && i < room; i++) {
		*(uint32_t *)response_of(command->response) = script.service_records;
		records[i] = (struct ucma_user_service_rec){ .id = htobe64(0x1000 + i),
							     .pkey = htons(PKEY + i) };
		kernel_gid(records[i].gid, PEER_GID);
		records[i].gid[14] = i;
	}
	return 0;
}

int kernel_query(const struct kernel_id *id, const struct ucma_abi_query *command)
{
	if (command->out < LIST_HEADER)
		return ENOSPC;
	switch (command->option) {
	case UCMA_QUERY_ADDR:
	case UCMA_QUERY_GID:
		return query_addresses(id, command);
	case UCMA_QUERY_PATH:
		return query_paths(id, command);
	case UCMA_QUERY_IB_SERVICE:
		return query_services(id, command);
	default:
		return ENOSYS;
	}
}

struct ib_uverbs_ah_attr kernel_address_handle(int path)
{
	struct ib_uverbs_ah_attr handle = {
		.grh = { .flow_label = 0xabcde,
			 .sgid_index = 4,
			 .hop_limit = 61,
			 .traffic_class = 24 },
		.dlid = 0x109 + path,
		.sl = 5 + path,
		.src_path_bits = 7,
		.static_rate = IBV_RATE_100_GBPS,
		.is_global = 1,
		.port_num = ACTIVE_PORT - path,
	};

	kernel_gid(handle.grh.dgid, PEER_GID);
	return handle;
}

static void fill_init(const struct kernel_id *id, struct ib_uverbs_qp_attr *qp)
{
	bool datagram = id->qp_type == IBV_QPT_UD;

	qp->qp_attr_mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			    (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	qp->port_num = ACTIVE_PORT;
	/* Connecting can settle on another index of the same partition. */
	qp->pkey_index = PKEY_INDEX + (!datagram && id->state >= REQUESTED);
	if (datagram)
		qp->qkey = PEER_QKEY;
	else if (id->state >= REQUESTED)
		qp->qp_access_flags = IBV_ACCESS_REMOTE_WRITE |
				      (id->responder_resources
					       ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC
					       : 0);
}

static void fill_rtr(const struct kernel_id *id, struct ib_uverbs_qp_attr *qp)
{
	qp->qp_attr_mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	qp->ah_attr = kernel_address_handle(0);
	qp->path_mtu = IBV_MTU_2048;
	qp->dest_qp_num = PEER_QP;
	qp->rq_psn = 0x111;
	if (id->qp_type == IBV_QPT_RC || id->qp_type == IBV_QPT_XRC_RECV) {
		qp->qp_attr_mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		qp->max_dest_rd_atomic = id->responder_resources;
	}
	if (id->path_count == 2) {
		qp->qp_attr_mask |= IBV_QP_ALT_PATH;
		qp->alt_ah_attr = kernel_address_handle(1);
		qp->alt_port_num = qp->alt_ah_attr.port_num;
		qp->alt_pkey_index = 8;
		qp->alt_timeout = 20;
	}
	if (script.leaks_roce_mask_bits)
		qp->qp_attr_mask |= 7 << 21;
}

static void fill_rts(const struct kernel_id *id, struct ib_uverbs_qp_attr *qp)
{
	qp->qp_attr_mask |= IBV_QP_SQ_PSN | IBV_QP_TIMEOUT;
	qp->sq_psn = 0x222;
	qp->timeout = 19;
	if (id->qp_type != IBV_QPT_XRC_RECV) {
		qp->qp_attr_mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
		qp->retry_cnt = 6;
		qp->rnr_retry = 5;
		qp->max_rd_atomic = id->initiator_depth;
	}
	if (id->path_count == 2) {
		qp->qp_attr_mask |= IBV_QP_PATH_MIG_STATE;
		qp->path_mig_state = IBV_MIG_REARM;
	}
}

int kernel_qp_attributes(const struct kernel_id *id, const struct ucma_abi_init_qp_attr *command)
{
	struct ib_uverbs_qp_attr qp = { .qp_state = command->qp_state,
					.qp_attr_mask = IBV_QP_STATE };
	bool connecting = id->state >= REQUESTED && id->qp_type != IBV_QPT_UD;

	if (command->out < sizeof(qp))
		return ENOSPC;
	if (!id->has_device)
		return EINVAL;
	if (!connecting || command->qp_state == IBV_QPS_INIT)
		fill_init(id, &qp);
	else if (command->qp_state == IBV_QPS_RTR)
		fill_rtr(id, &qp);
	else if (command->qp_state == IBV_QPS_RTS)
		fill_rts(id, &qp);
	else
		return EINVAL;
	memcpy(response_of(command->response), &qp, sizeof(qp));
	return 0;
}
