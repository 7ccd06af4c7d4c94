/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Priority and fail-over for one id.
 *
 * These calls are built on rdma_set_option and need no symbol of their own, so a program that
 * uses them also runs on rdma-core's library. That library hands RDMA_OPTION_EXT to the kernel,
 * which answers ENOSYS; each call says what it does then.
 */
#ifndef RDMA_CMA_EXT_H
#define RDMA_CMA_EXT_H

#include <errno.h>
#include <stdint.h>

#include <rdma/rdma_cma.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A level of rdma_set_option, and its options. */
#define RDMA_OPTION_EXT 0x5253
#define RDMA_OPTION_EXT_PRIORITY 0          /* uint8_t */
#define RDMA_OPTION_EXT_HIGH_AVAILABILITY 1 /* int: one of the two modes */

/* What a fail-over does to an id. */
#define RDMA_ALIGN_WITH_NETDEVICE 1           /* report it: the default */
#define RDMA_DISCONNECT_ON_NETDEVICE_CHANGE 2 /* report it, then disconnect */

#define RDMA_CM_EVENT_NETDEV_CHANGE RDMA_CM_EVENT_ADDR_CHANGE

/*
 * Sets the id's type of service; 0 is the default. Call it before rdma_resolve_route: later it
 * fails with EINVAL. rdma-core's library gets RDMA_OPTION_ID_TOS instead.
 */
static inline int rdma_set_priority(struct rdma_cm_id *id, uint8_t priority)
{
	if (id) {
		if (!rdma_set_option(id, RDMA_OPTION_EXT, RDMA_OPTION_EXT_PRIORITY, &priority,
				     sizeof(priority)))
			return 0;
		if (errno != ENOSYS)
			return -1;
		if (!id->route.num_paths)
			return rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &priority,
					       sizeof(priority));
	}
	errno = EINVAL;
	return -1;
}

/*
 * Chooses one of the two modes; any other is EINVAL. rdma-core's library always reports and
 * never disconnects, so there the disconnecting mode fails with ENOSYS.
 */
static inline int rdma_set_high_availability_mode(struct rdma_cm_id *id, int mode)
{
	const int only_reports = mode == RDMA_ALIGN_WITH_NETDEVICE;

	if (!id || !(only_reports || mode == RDMA_DISCONNECT_ON_NETDEVICE_CHANGE)) {
		errno = EINVAL;
		return -1;
	}
	if (!rdma_set_option(id, RDMA_OPTION_EXT, RDMA_OPTION_EXT_HIGH_AVAILABILITY, &mode,
			     sizeof(mode)))
		return 0;
	return only_reports && errno == ENOSYS ? 0 : -1;
}

#ifdef __cplusplus
}
#endif

#endif
