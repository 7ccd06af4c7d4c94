/*
 * A GID table as it is after addresses have come and gone. Each entry of Soft-RoCE's, which has
 * only RoCE v2, is spread over four: itself, a v1 twin and two holes. iWARP's table is left alone.
 */
#include <rdma/ib_user_verbs.h>

#include "shim.h"

enum { SPREAD = 4, MAX_ENTRIES = 256 };
enum place { HOLE, V1, V2 };

/* Neither the first match, nor the last, nor the one after the first is always v2. */
static const enum place layouts[2][SPREAD] = { { HOLE, V2, V1, HOLE }, { V1, HOLE, HOLE, V2 } };

/* libibverbs exports these, but declares them only to its providers and to librdmacm. */
int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *type);
void ibv_copy_ah_attr_from_kern(struct ibv_ah_attr *to, struct ib_uverbs_ah_attr *from);
void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *to, struct ib_uverbs_qp_attr *from);

static enum place place_of(uint32_t index)
{
	enum place place = index < MAX_ENTRIES ? layouts[index / SPREAD % 2][index % SPREAD] : HOLE;

	return place == V1 && personality->has_only_roce_v2 ? HOLE : place;
}

/* A provider that calls back into libibverbs wants the device beneath. */
static bool is_modelled(void)
{
	return !personality->is_iwarp && verb_depth == 1;
}

static int query_entry(struct ibv_context *context, uint32_t port, uint32_t index,
		       struct ibv_gid_entry *entry)
{
	enum place place = place_of(index);

	if (place == HOLE) {
		struct ibv_gid_entry unused;

		/* The device still judges the port and the table's length. */
		int error = index < MAX_ENTRIES ? 0 :
			REAL(_ibv_query_gid_ex)(context, port, index, &unused, 0, sizeof(unused));

		return error ? error : ENODATA;
	}

	int error = REAL(_ibv_query_gid_ex)(context, port, index / SPREAD, entry, 0, sizeof(*entry));

	entry->gid_index = index;
	entry->gid_type = place == V1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
	return error;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
		      struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
	ENTER_VERB(IN_KERNEL, EIO);
	if (!is_modelled() || flags || size != sizeof(*entry))
		return REAL(_ibv_query_gid_ex)(context, port, index, entry, flags, size);
	return query_entry(context, port, index, entry);
}

/* Soft-RoCE has one port. */
ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t room,
			     uint32_t flags, size_t size)
{
	ENTER_VERB(IN_KERNEL, -EIO);
	if (!is_modelled() || flags || size != sizeof(*entries))
		return REAL(_ibv_query_gid_table)(context, entries, room, flags, size);

	size_t count = 0;

	for (uint32_t index = 0; index < MAX_ENTRIES; index++) {
		struct ibv_gid_entry entry;

		if (query_entry(context, 1, index, &entry))
			continue;
		if (count == room)
			return -EINVAL;
		entries[count++] = entry;
	}
	return count;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	ENTER_VERB(IN_KERNEL, -1);
	if (!is_modelled())
		return REAL(ibv_query_gid)(context, port, index, gid);

	static const union ibv_gid none;
	struct ibv_gid_entry entry;
	int error = query_entry(context, port, index, &entry);

	if (error && error != ENODATA)
		return -1;
	*gid = error ? none : entry.gid;
	return 0;
}

/* It gives 1 for RoCE v2, and 0 for anything else, holes included. */
int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *type)
{
	ENTER_VERB(IN_KERNEL, -1);
	if (!is_modelled())
		return REAL(ibv_query_gid_type)(context, port, index, type);

	struct ibv_gid_entry entry;
	int error = query_entry(context, port, index, &entry);

	if (error && error != ENODATA)
		return -1;
	*type = !error && entry.gid_type == IBV_GID_TYPE_ROCE_V2;
	return 0;
}

int use_device_gid(struct ibv_context *context, struct ibv_ah_attr *attr)
{
	struct ibv_gid_entry entry;

	if (!is_modelled() || !attr->is_global)
		return 0;

	int error = query_entry(context, attr->port_num, attr->grh.sgid_index, &entry);

	if (error)
		return error;
	if (entry.gid_type != IBV_GID_TYPE_ROCE_V2)
		broken_rule("GID %d is RoCE v1, and the peer speaks v2", attr->grh.sgid_index);
	attr->grh.sgid_index /= SPREAD;
	return 0;
}

void show_modelled_gid(struct ibv_ah_attr *attr)
{
	int index = attr->grh.sgid_index * SPREAD;

	if (personality->is_iwarp || !attr->is_global)
		return;
	if (index >= MAX_ENTRIES)
		broken_rule("the model holds only %d GIDs", MAX_ENTRIES / SPREAD);
	while (place_of(index) != V2)
		index++;
	attr->grh.sgid_index = index;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	ENTER_VERB(IN_FIRMWARE, NULL);

	struct ibv_ah_attr request = *attr;
	int error = use_device_gid(pd->context, &request);

	if (error)
		return errno = error, NULL;

	struct ibv_ah *handle = REAL(ibv_create_ah)(pd, &request);

	counts.address_handles += handle != NULL;
	return handle;
}

/* The indexes that the kernel's connection manager chooses reach a program through these two. */
void ibv_copy_ah_attr_from_kern(struct ibv_ah_attr *to, struct ib_uverbs_ah_attr *from)
{
	REAL(ibv_copy_ah_attr_from_kern)(to, from);
	if (!verb_depth)
		show_modelled_gid(to);
}

void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *to, struct ib_uverbs_qp_attr *from)
{
	verb_depth++;
	REAL(ibv_copy_qp_attr_from_kern)(to, from);
	verb_depth--;
	show_modelled_gid(&to->ah_attr);
}
