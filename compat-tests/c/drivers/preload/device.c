/* Contexts, and the verbs whose only rules are to be slow and to fail after a disassociation. */
#include "shim.h"

struct ibv_context_ops device_ops;

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	if (!personality)
		broken_rule("COMPAT_PERSONALITY is not set");
	if (personality->is_iwarp != (device->transport_type == IBV_TRANSPORT_IWARP))
		broken_rule("%s cannot be modelled on %s", personality->name, device->name);
	ENTER_VERB(IN_FIRMWARE, NULL);

	struct ibv_context *context = REAL(ibv_open_device)(device);

	if (!context)
		return NULL;
	device_ops = context->ops;
	context->ops.post_send = post_send;
	context->ops.post_recv = post_recv;
	context->ops.poll_cq = poll_cq;
	context->ops.req_notify_cq = req_notify_cq;

	/* These would go round the model. Without them the header falls back, or refuses. */
	struct verbs_context *extended = verbs_get_ctx(context);

	extended->create_qp_ex = NULL;
	extended->create_cq_ex = NULL;
	extended->query_device_ex = NULL;
	extended->query_port = NULL;
	watch_context(context);
	return context;
}

int ibv_close_device(struct ibv_context *context)
{
	unwatch_context(context);
	return REAL(ibv_close_device)(context);
}

#define VERB(type, name, cost, failure, parameters, arguments) \
	type name parameters                                   \
	{                                                      \
		ENTER_VERB(cost, failure);                     \
		return REAL(name) arguments;                   \
	}

VERB(int, ibv_query_device, IN_KERNEL, EIO,
     (struct ibv_context *context, struct ibv_device_attr *attr), (context, attr))
VERB(int, ibv_query_port, IN_KERNEL, EIO,
     (struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr),
     (context, port, attr))
VERB(struct ibv_pd *, ibv_alloc_pd, IN_FIRMWARE, NULL, (struct ibv_context *context), (context))
VERB(int, ibv_dealloc_pd, IN_FIRMWARE, EIO, (struct ibv_pd *pd), (pd))
VERB(struct ibv_mr *, ibv_reg_mr, IN_FIRMWARE, NULL,
     (struct ibv_pd *pd, void *start, size_t length, int access), (pd, start, length, access))
VERB(struct ibv_mr *, ibv_reg_mr_iova2, IN_FIRMWARE, NULL,
     (struct ibv_pd *pd, void *start, size_t length, uint64_t iova, unsigned access),
     (pd, start, length, iova, access))
VERB(int, ibv_dereg_mr, IN_FIRMWARE, EIO, (struct ibv_mr *mr), (mr))
VERB(struct ibv_srq *, ibv_create_srq, IN_FIRMWARE, NULL,
     (struct ibv_pd *pd, struct ibv_srq_init_attr *attr), (pd, attr))
VERB(int, ibv_destroy_srq, IN_FIRMWARE, EIO, (struct ibv_srq *srq), (srq))
VERB(int, ibv_destroy_ah, IN_KERNEL, EIO, (struct ibv_ah *ah), (ah))
VERB(int, ibv_attach_mcast, IN_FIRMWARE, EIO,
     (struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid), (qp, gid, lid))
VERB(int, ibv_detach_mcast, IN_FIRMWARE, EIO,
     (struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid), (qp, gid, lid))
