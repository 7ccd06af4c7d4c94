/* Wraps the control verbs, each of which first calls the including program's slow_call. */
#ifndef COMPAT_SLOW_VERBS_H
#define COMPAT_SLOW_VERBS_H

#include <dlfcn.h>
#include <infiniband/verbs.h>

static void slow_call(void);

#define SLOW_VERB(type, name, parameters, ...)                                       \
	type name parameters                                                         \
	{                                                                            \
		slow_call();                                                         \
		return ((typeof(name) *)dlsym(RTLD_NEXT, #name))(__VA_ARGS__);       \
	}

#undef ibv_reg_mr

SLOW_VERB(struct ibv_pd *, ibv_alloc_pd, (struct ibv_context *context), context)
SLOW_VERB(struct ibv_mr *, ibv_reg_mr, (struct ibv_pd *pd, void *start, size_t length, int access),
	  pd, start, length, access)
SLOW_VERB(struct ibv_cq *, ibv_create_cq,
	  (struct ibv_context *context, int entries, void *cookie, struct ibv_comp_channel *channel,
	   int vector),
	  context, entries, cookie, channel, vector)
SLOW_VERB(struct ibv_qp *, ibv_create_qp, (struct ibv_pd *pd, struct ibv_qp_init_attr *attr), pd, attr)
SLOW_VERB(struct ibv_ah *, ibv_create_ah, (struct ibv_pd *pd, struct ibv_ah_attr *attr), pd, attr)
SLOW_VERB(int, ibv_modify_qp, (struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask), qp, attr, mask)
SLOW_VERB(int, ibv_destroy_ah, (struct ibv_ah *ah), ah)
SLOW_VERB(int, ibv_destroy_qp, (struct ibv_qp *qp), qp)
SLOW_VERB(int, ibv_destroy_cq, (struct ibv_cq *cq), cq)
SLOW_VERB(int, ibv_dereg_mr, (struct ibv_mr *mr), mr)
SLOW_VERB(int, ibv_dealloc_pd, (struct ibv_pd *pd), pd)

#endif
