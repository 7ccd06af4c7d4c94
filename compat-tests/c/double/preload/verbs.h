/* What the two halves of the scripted libibverbs share. */
#ifndef COMPAT_DOUBLE_VERBS_H
#define COMPAT_DOUBLE_VERBS_H

#include "double.h"

void *verbs_object(size_t size);
struct ibv_qp *verbs_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *request);
struct ibv_srq *verbs_create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *request);

/* Upstream reads the ABI version with this, which no installed header declares. */
int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size);

#endif
