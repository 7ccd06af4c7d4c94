/* SPDX-License-Identifier: BSD-2-Clause */
/* Native InfiniBand socket addresses: a GID and a service id instead of an IP address and port. */
#ifndef _RDMA_IB_H
#define _RDMA_IB_H

#include <endian.h>
#include <linux/types.h>
#include <string.h>

/* Newer C libraries have these. */
#ifndef AF_IB
#define AF_IB 27
#endif
#ifndef PF_IB
#define PF_IB AF_IB
#endif

/* A GID, in network byte order. Reach into it by the sib_ names below. */
struct ib_addr {
	union {
		__u8 uib_addr8[16];
		__be16 uib_addr16[8];
		__be32 uib_addr32[4];
		__be64 uib_addr64[2];
	} ib_u;
};

#define sib_raw ib_u.uib_addr8
#define sib_subnet_prefix ib_u.uib_addr64[0]
#define sib_interface_id ib_u.uib_addr64[1]

#define sib_addr8 ib_u.uib_addr8
#define sib_addr16 ib_u.uib_addr16
#define sib_addr32 ib_u.uib_addr32
#define sib_addr64 ib_u.uib_addr64

struct sockaddr_ib {
	unsigned short sib_family; /* AF_IB */
	__be16 sib_pkey;
	__be32 sib_flowinfo;
	struct ib_addr sib_addr;
	__be64 sib_sid;      /* the service id */
	__be64 sib_sid_mask; /* which of its bits are given */
	__u64 sib_scope_id;
};

/* Orders two GIDs as memcmp does. */
static inline int ib_addr_cmp(const struct ib_addr *left, const struct ib_addr *right)
{
	return memcmp(left->sib_raw, right->sib_raw, sizeof(left->sib_raw));
}

/* Whether the GID is "::". */
static inline int ib_addr_any(const struct ib_addr *gid)
{
	return !gid->sib_subnet_prefix && !gid->sib_interface_id;
}

/* Whether the GID is "::1". */
static inline int ib_addr_loopback(const struct ib_addr *gid)
{
	return !gid->sib_subnet_prefix && !memcmp(gid->sib_raw + 8, "\0\0\0\0\0\0\0\1", 8);
}

/* Sets the GID from four words, the most significant first. */
static inline void ib_addr_set(struct ib_addr *gid, __be32 first, __be32 second, __be32 third,
			       __be32 fourth)
{
	const __be32 words[] = { first, second, third, fourth };

	memcpy(gid->sib_raw, words, sizeof(words));
}

#endif
