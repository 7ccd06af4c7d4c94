#include "trace.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <string.h>

bool trace_exact_values;

struct numbering {
	uint32_t seen[64];
	int count;
};

static struct numbering qp_numbers, sequence_numbers, flow_labels;

static void trace_varying(const char *name, struct numbering *numbering, uint32_t value)
{
	int index = 0;

	if (!value || trace_exact_values) {
		printf(" %s=%#x", name, value);
		return;
	}
	while (index < numbering->count && numbering->seen[index] != value)
		index++;
	if (index == numbering->count) {
		CHECK(index < 64);
		numbering->seen[numbering->count++] = value;
	}
	printf(" %s=#%d", name, index + 1);
}

long trace_result(const char *call, long result)
{
	const char *error = strerrorname_np(errno);

	if (result != -1)
		printf("%s = %ld\n", call, result);
	else if (error)
		printf("%s = -1 %s\n", call, error);
	else
		printf("%s = -1 errno %d\n", call, errno);
	return result;
}

void trace_gid(const char *name, const void *gid)
{
	char text[INET6_ADDRSTRLEN];

	printf(" %s=%s", name, inet_ntop(AF_INET6, gid, text, sizeof(text)));
}

void trace_bytes(const char *name, const void *bytes, size_t length)
{
	const uint8_t *byte = bytes;

	printf(" %s[%zu]=%s", name, length, bytes ? "" : "null");
	while (bytes && length && !byte[length - 1])
		length--;
	for (size_t i = 0; bytes && i < length; i++)
		printf("%02x", byte[i]);
}

static void trace_port(uint16_t port)
{
	if (port == address_port())
		printf(",service");
	else if (port >= FIRST_SERVICE_PORT + SERVICE_PORTS)
		printf(",ephemeral");
	else
		printf(",%u", port);
}

void trace_address(const char *name, const struct sockaddr *address)
{
	const struct sockaddr_in6 *in6 = (const void *)address;
	const struct sockaddr_in *in = (const void *)address;
	const struct sockaddr_ib *ib = (const void *)address;

	if (!address) {
		printf(" %s=null", name);
	} else if (address->sa_family == AF_INET) {
		printf(" %s=%s", name, inet_ntoa(in->sin_addr));
		trace_port(ntohs(in->sin_port));
	} else if (address->sa_family == AF_INET6) {
		trace_gid(name, &in6->sin6_addr);
		trace_port(ntohs(in6->sin6_port));
		printf(",flow=%#x,scope=%u", ntohl(in6->sin6_flowinfo), in6->sin6_scope_id);
	} else if (address->sa_family == AF_IB) {
		trace_gid(name, &ib->sib_addr);
		printf(",ib=%#" PRIx64, (uint64_t)be64toh(ib->sib_sid) >> 16);
		trace_port((uint16_t)be64toh(ib->sib_sid));
		printf(",mask=%#" PRIx64 ",pkey=%#x,flow=%#x,scope=%" PRIu64,
		       (uint64_t)be64toh(ib->sib_sid_mask), ntohs(ib->sib_pkey),
		       ntohl(ib->sib_flowinfo), (uint64_t)ib->sib_scope_id);
	} else {
		printf(" %s=family %u", name, address->sa_family);
	}
}

static void trace_address_handle(const char *name, const char *role, const struct ibv_ah_attr *ah)
{
	printf("%s: %s port=%u dlid=%u sl=%u path_bits=%u rate=%u global=%u", name, role,
	       ah->port_num, ah->dlid, ah->sl, ah->src_path_bits, ah->static_rate, ah->is_global);
	trace_gid("dgid", &ah->grh.dgid);
	trace_varying("flow", &flow_labels, ah->grh.flow_label);
	printf(" sgid_index=%u hops=%u class=%u\n", ah->grh.sgid_index, ah->grh.hop_limit,
	       ah->grh.traffic_class);
}

void trace_qp_attributes(const char *name, const struct ibv_qp_attr *qp)
{
	printf("%s: qp state=%d port=%u pkey_index=%u access=%#x qkey=%#x mtu=%d", name,
	       qp->qp_state, qp->port_num, qp->pkey_index, qp->qp_access_flags, qp->qkey,
	       qp->path_mtu);
	trace_varying("peer", &qp_numbers, qp->dest_qp_num);
	trace_varying("rq_psn", &sequence_numbers, qp->rq_psn);
	trace_varying("sq_psn", &sequence_numbers, qp->sq_psn);
	printf(" reads=%u peer_reads=%u timeout=%u retries=%u rnr_retries=%u rnr_timer=%u", qp->max_rd_atomic,
	       qp->max_dest_rd_atomic, qp->timeout, qp->retry_cnt, qp->rnr_retry, qp->min_rnr_timer);
	printf(" migration=%d alt_port=%u alt_pkey_index=%u alt_timeout=%u\n", qp->path_mig_state,
	       qp->alt_port_num, qp->alt_pkey_index, qp->alt_timeout);
	if (qp->ah_attr.port_num)
		trace_address_handle(name, "primary", &qp->ah_attr);
	if (qp->alt_ah_attr.port_num)
		trace_address_handle(name, "alternate", &qp->alt_ah_attr);
}

static const char *relation(const void *pointer, const void *ids_own)
{
	if (!pointer)
		return "null";
	return pointer == ids_own ? "id's" : "other";
}

void trace_qp_request(const struct rdma_cm_id *id, const struct ibv_qp_init_attr *request)
{
	printf("request: send_cq=%s recv_cq=%s srq=%s\n", relation(request->send_cq, id->send_cq),
	       relation(request->recv_cq, id->recv_cq), relation(request->srq, id->srq));
	printf("request: type=%d signal_all=%d wr=%u/%u sge=%u/%u inline=%u\n", request->qp_type,
	       request->sq_sig_all, request->cap.max_send_wr, request->cap.max_recv_wr,
	       request->cap.max_send_sge, request->cap.max_recv_sge, request->cap.max_inline_data);
}

static void trace_path(const char *name, const struct ibv_sa_path_rec *path)
{
	printf("%s: path", name);
	trace_gid("sgid", &path->sgid);
	trace_gid("dgid", &path->dgid);
	trace_varying("flow", &flow_labels, ntohl(path->flow_label));
	printf(" slid=%u dlid=%u raw=%d hops=%u class=%u reversible=%d paths=%u pkey=%#x sl=%u",
	       ntohs(path->slid), ntohs(path->dlid), path->raw_traffic, path->hop_limit,
	       path->traffic_class, path->reversible, path->numb_path, ntohs(path->pkey), path->sl);
	printf(" mtu=%u/%u rate=%u/%u life=%u/%u preference=%u\n", path->mtu_selector, path->mtu,
	       path->rate_selector, path->rate, path->packet_life_time_selector,
	       path->packet_life_time, path->preference);
}

static void trace_cq(const char *name, const struct rdma_cm_id *id, const struct ibv_cq *cq,
		     const struct ibv_comp_channel *channel)
{
	if (cq)
		printf(" %s=(size=%d context=%s channel=%s)", name, cq->cqe,
		       relation(cq->cq_context, id), relation(cq->channel, channel));
	else
		printf(" %s=%s", name, channel ? "channel only" : "null");
}

static const char *name_of(const struct rdma_cm_id *id)
{
	return id->context ? id->context : "unnamed";
}

static void trace_id_fields(const struct rdma_cm_id *id)
{
	const struct rdma_addr *addresses = &id->route.addr;
	const char *name = name_of(id);

	printf("%s: ps=%#x qp_type=%d device=%s port=%u pd=%s paths=%d event=%s\n", name, id->ps,
	       id->qp_type, id->verbs ? id->verbs->device->name : "null", id->port_num,
	       relation(id->pd ? id->pd->context : NULL, id->verbs), id->route.num_paths,
	       id->event ? rdma_event_str(id->event->event) : "null");
	printf("%s:", name);
	trace_address("src", &addresses->src_addr);
	trace_port(ntohs(rdma_get_src_port((struct rdma_cm_id *)id)));
	trace_address("dst", &addresses->dst_addr);
	trace_port(ntohs(rdma_get_dst_port((struct rdma_cm_id *)id)));
	trace_gid("sgid", &addresses->addr.ibaddr.sgid);
	trace_gid("dgid", &addresses->addr.ibaddr.dgid);
	printf(" pkey=%#x\n", ntohs(addresses->addr.ibaddr.pkey));
	for (int i = 0; i < id->route.num_paths; i++)
		trace_path(name, &id->route.path_rec[i]);
	printf("%s:", name);
	trace_cq("send_cq", id, id->send_cq, id->send_cq_channel);
	trace_cq("recv_cq", id, id->recv_cq, id->recv_cq_channel);
	printf(" srq_pd=%s\n", relation(id->srq ? id->srq->pd : NULL, id->pd));
}

void trace_id(const struct rdma_cm_id *id)
{
	struct ibv_qp *qp = id->qp;

	trace_id_fields(id);
	if (!qp)
		return;

	struct ibv_qp_attr attributes = cm_query_qp(qp);

	printf("%s: qp type=%d", name_of(id), qp->qp_type);
	trace_varying("number", &qp_numbers, qp->qp_num);
	printf(" pd=%s send_cq=%s recv_cq=%s srq=%s\n", relation(qp->pd, id->pd),
	       relation(qp->send_cq, id->send_cq), relation(qp->recv_cq, id->recv_cq),
	       relation(qp->srq, id->srq));
	trace_qp_attributes(name_of(id), &attributes);
}

void trace_event(const struct rdma_cm_event *event)
{
	const struct rdma_conn_param *conn = &event->param.conn;
	const struct rdma_ud_param *ud = &event->param.ud;
	bool multicast = event->event == RDMA_CM_EVENT_MULTICAST_JOIN ||
			 event->event == RDMA_CM_EVENT_MULTICAST_ERROR;

	printf("%s for %s: status=%d listener=%s\n", rdma_event_str(event->event),
	       name_of(event->id), event->status,
	       event->listen_id ? name_of(event->listen_id) : "null");
	printf("event:");
	if (multicast)
		printf(" context=%s", (const char *)ud->private_data);
	else
		trace_bytes("data", conn->private_data, conn->private_data_len);
	if (multicast || event->id->qp_type == IBV_QPT_UD) {
		trace_varying("peer", &qp_numbers, ud->qp_num);
		printf(" qkey=%#x\n", ud->qkey);
		trace_address_handle("event", "to", &ud->ah_attr);
	} else {
		trace_varying("peer", &qp_numbers, conn->qp_num);
		printf(" responder=%u initiator=%u flow_control=%u retries=%u rnr_retries=%u srq=%u\n",
		       conn->responder_resources, conn->initiator_depth, conn->flow_control,
		       conn->retry_count, conn->rnr_retry_count, conn->srq);
	}
}

static void trace_event_and_id(const struct rdma_cm_event *event)
{
	const struct ibv_context *device = event->id->verbs;
	bool iwarp = device && device->device->transport_type == IBV_TRANSPORT_IWARP;

	trace_event(event);
	/* A removed device answers no query, and an iWARP QP closes at its own pace. */
	if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL ||
	    (iwarp && event->event != RDMA_CM_EVENT_ESTABLISHED))
		trace_id_fields(event->id);
	else
		trace_id(event->id);
}

void trace_events(void)
{
	cm_observer = trace_event_and_id;
}

void trace_addrinfo(const struct rdma_addrinfo *list)
{
	for (const struct rdma_addrinfo *entry = list; entry; entry = entry->ai_next) {
		printf("entry: flags=%#x family=%d qp_type=%d ps=%#x lengths=%u/%u names=%s/%s",
		       entry->ai_flags, entry->ai_family, entry->ai_qp_type, entry->ai_port_space,
		       entry->ai_src_len, entry->ai_dst_len,
		       entry->ai_src_canonname ? entry->ai_src_canonname : "null",
		       entry->ai_dst_canonname ? entry->ai_dst_canonname : "null");
		trace_address("src", entry->ai_src_addr);
		trace_address("dst", entry->ai_dst_addr);
		trace_bytes("route", entry->ai_route, entry->ai_route_len);
		trace_bytes("connect", entry->ai_connect, entry->ai_connect_len);
		putchar('\n');
	}
}
