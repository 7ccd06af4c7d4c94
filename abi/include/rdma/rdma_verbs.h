/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Verbs on the protection domain, queue pair and completion queues of an id.
 *
 * A call that returns int fails with -1 and errno. A request's context comes back as the wr_id
 * of its completion, and flags are enum ibv_send_flags. Names that begin with rdmacm_ are
 * private to this file.
 */
#ifndef RDMA_VERBS_H
#define RDMA_VERBS_H

#include <assert.h> /* programs count on getting it from here */
#include <errno.h>
#include <string.h>

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Turns the error number that a verb returns into -1 and errno. */
static inline int rdma_seterrno(int ret)
{
	if (!ret)
		return 0;
	errno = ret;
	return -1;
}

/* ---- Shared receive queues ---- */

/* Makes id->srq. A null protection domain means the device's default one. */
int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr);
int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr);
void rdma_destroy_srq(struct rdma_cm_id *id);

/* ---- Memory; registering returns null on failure ---- */

/* For sends and receives, and as the local side of reads and writes. */
static inline struct ibv_mr *rdma_reg_msgs(struct rdma_cm_id *id, void *addr, size_t length)
{
	return ibv_reg_mr(id->pd, addr, length, IBV_ACCESS_LOCAL_WRITE);
}

/* The peer may also read it. */
static inline struct ibv_mr *rdma_reg_read(struct rdma_cm_id *id, void *addr, size_t length)
{
	return ibv_reg_mr(id->pd, addr, length, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_LOCAL_WRITE);
}

/* The peer may also write it. */
static inline struct ibv_mr *rdma_reg_write(struct rdma_cm_id *id, void *addr, size_t length)
{
	return ibv_reg_mr(id->pd, addr, length, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE);
}

static inline int rdma_dereg_mr(struct ibv_mr *mr)
{
	return rdma_seterrno(ibv_dereg_mr(mr));
}

/* ---- Requests on a list of buffers ---- */

static inline struct ibv_send_wr rdmacm_request(enum ibv_wr_opcode opcode, void *context,
						struct ibv_sge *sgl, int nsge, int flags)
{
	struct ibv_send_wr request;

	memset(&request, 0, sizeof(request));
	request.opcode = opcode;
	request.wr_id = (uintptr_t)context;
	request.sg_list = sgl;
	request.num_sge = nsge;
	request.send_flags = (unsigned int)flags;
	return request;
}

static inline int rdmacm_post(struct rdma_cm_id *id, struct ibv_send_wr *request)
{
	struct ibv_send_wr *refused;

	return rdma_seterrno(ibv_post_send(id->qp, request, &refused));
}

static inline int rdmacm_post_remote(struct rdma_cm_id *id, struct ibv_send_wr request,
				     uint64_t remote_addr, uint32_t rkey)
{
	request.wr.rdma.remote_addr = remote_addr;
	request.wr.rdma.rkey = rkey;
	return rdmacm_post(id, &request);
}

/* Goes to the id's shared receive queue if it has one. */
static inline int rdma_post_recvv(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl,
				  int nsge)
{
	struct ibv_recv_wr request = { (uintptr_t)context, NULL, sgl, nsge };
	struct ibv_recv_wr *refused;

	return rdma_seterrno(id->srq ? ibv_post_srq_recv(id->srq, &request, &refused) :
				       ibv_post_recv(id->qp, &request, &refused));
}

static inline int rdma_post_sendv(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl,
				  int nsge, int flags)
{
	struct ibv_send_wr request = rdmacm_request(IBV_WR_SEND, context, sgl, nsge, flags);

	return rdmacm_post(id, &request);
}

static inline int rdma_post_readv(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl,
				  int nsge, int flags, uint64_t remote_addr, uint32_t rkey)
{
	return rdmacm_post_remote(id, rdmacm_request(IBV_WR_RDMA_READ, context, sgl, nsge, flags),
				  remote_addr, rkey);
}

static inline int rdma_post_writev(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl,
				   int nsge, int flags, uint64_t remote_addr, uint32_t rkey)
{
	return rdmacm_post_remote(id, rdmacm_request(IBV_WR_RDMA_WRITE, context, sgl, nsge, flags),
				  remote_addr, rkey);
}

/*
 * ---- Requests on one buffer ----
 *
 * mr may be null with IBV_SEND_INLINE. The device checks that the buffer lies within it.
 * A length of 4 GiB or more is EMSGSIZE.
 */

static inline int rdmacm_describe(struct ibv_sge *buffer, void *addr, size_t length,
				  const struct ibv_mr *mr)
{
	buffer->addr = (uintptr_t)addr;
	buffer->length = (uint32_t)length;
	buffer->lkey = mr ? mr->lkey : 0;
	return rdma_seterrno(buffer->length == length ? 0 : EMSGSIZE);
}

static inline int rdma_post_recv(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				 struct ibv_mr *mr)
{
	struct ibv_sge buffer;

	if (rdmacm_describe(&buffer, addr, length, mr))
		return -1;
	return rdma_post_recvv(id, context, &buffer, 1);
}

static inline int rdma_post_send(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				 struct ibv_mr *mr, int flags)
{
	struct ibv_sge buffer;

	if (rdmacm_describe(&buffer, addr, length, mr))
		return -1;
	return rdma_post_sendv(id, context, &buffer, 1, flags);
}

static inline int rdma_post_read(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				 struct ibv_mr *mr, int flags, uint64_t remote_addr, uint32_t rkey)
{
	struct ibv_sge buffer;

	if (rdmacm_describe(&buffer, addr, length, mr))
		return -1;
	return rdma_post_readv(id, context, &buffer, 1, flags, remote_addr, rkey);
}

static inline int rdma_post_write(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				  struct ibv_mr *mr, int flags, uint64_t remote_addr, uint32_t rkey)
{
	struct ibv_sge buffer;

	if (rdmacm_describe(&buffer, addr, length, mr))
		return -1;
	return rdma_post_writev(id, context, &buffer, 1, flags, remote_addr, rkey);
}

/* Sends a datagram under RDMA_UDP_QKEY. */
static inline int rdma_post_ud_send(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				    struct ibv_mr *mr, int flags, struct ibv_ah *ah,
				    uint32_t remote_qpn)
{
	struct ibv_sge buffer;
	struct ibv_send_wr request = rdmacm_request(IBV_WR_SEND, context, &buffer, 1, flags);

	if (rdmacm_describe(&buffer, addr, length, mr))
		return -1;
	request.wr.ud.ah = ah;
	request.wr.ud.remote_qkey = RDMA_UDP_QKEY;
	request.wr.ud.remote_qpn = remote_qpn;
	return rdmacm_post(id, &request);
}

/* ---- Completions ---- */

static inline int rdmacm_wait(struct ibv_cq *cq, struct ibv_comp_channel *channel,
			      struct ibv_wc *wc)
{
	int armed, count;

	/* Arming reports only later completions, so a poll comes between it and the sleep. */
	for (armed = 0; (count = ibv_poll_cq(cq, 1, wc)) == 0; armed = !armed) {
		struct ibv_cq *woken;
		void *woken_context;

		if (armed) {
			if (ibv_get_cq_event(channel, &woken, &woken_context))
				return -1;
			ibv_ack_cq_events(woken, 1);
		} else if (rdma_seterrno(ibv_req_notify_cq(cq, 0))) {
			return -1;
		}
	}
	/* A provider's negative count need not be an error number. */
	return count > 0 ? count : rdma_seterrno(EIO);
}

/* Both wait for one completion, and return 1. How the request went is in wc->status. */
static inline int rdma_get_send_comp(struct rdma_cm_id *id, struct ibv_wc *wc)
{
	return rdmacm_wait(id->send_cq, id->send_cq_channel, wc);
}

static inline int rdma_get_recv_comp(struct rdma_cm_id *id, struct ibv_wc *wc)
{
	return rdmacm_wait(id->recv_cq, id->recv_cq_channel, wc);
}

#ifdef __cplusplus
}
#endif

#endif
