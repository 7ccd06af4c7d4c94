/* libibverbs' side of the double: devices, ports and protection domains. */
#include <stdlib.h>
#include <string.h>

#include "kernel.h"
#include "verbs.h"

static struct ibv_device devices[] = {
	{ .name = "roce0", .node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB },
	{ .name = "ib0", .node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB },
};

static bool is_ib(const struct ibv_device *device)
{
	return device == &devices[1];
}

void *verbs_object(size_t size)
{
	void *object = calloc(1, size);

	CHECK(object);
	return object;
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
	/* A kernel that reports no index cannot tell two devices with one GUID apart. */
	static struct ibv_device *list[] = { &devices[0], &devices[1], NULL };

	if (num_devices)
		*num_devices = 2 - script.short_replies;
	return memcpy(verbs_object(sizeof(list)), list + script.short_replies, 2 * sizeof(void *));
}

void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
	(void)device;
	return GUID;
}

int ibv_get_device_index(struct ibv_device *device)
{
	return script.short_replies ? -1 : IB_DEVICE_INDEX - !is_ib(device);
}

const char *ibv_get_sysfs_path(void)
{
	return "/sys";
}

int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size)
{
	(void)dir, (void)file;
	return snprintf(buf, size, "%d", script.abi_version);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attributes,
		      size_t size)
{
	memset(attributes, 0, size);
	attributes->link_layer = is_ib(context->device) ? IBV_LINK_LAYER_INFINIBAND
							: IBV_LINK_LAYER_ETHERNET;
	attributes->state = port == ACTIVE_PORT ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
	attributes->gid_tbl_len = attributes->pkey_tbl_len = 16;
	return port == 1 || port == 2 ? 0 : EINVAL;
}

int(ibv_query_port)(struct ibv_context *context, uint8_t port_num,
		    struct _compat_ibv_port_attr *port_attr)
{
	return query_port(context, port_num, (void *)port_attr,
			  offsetof(struct ibv_port_attr, port_cap_flags2));
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context,
				  struct ibv_xrcd_init_attr *attributes)
{
	if (scripted_error("open_xrcd"))
		return NULL;

	struct ibv_xrcd *domain = verbs_object(sizeof(*domain));

	printf("verbs: open XRC domain mask=%u fd=%d flags=%#x\n", attributes->comp_mask,
	       attributes->fd, attributes->oflags);
	domain->context = context;
	return domain;
}

static int close_xrcd(struct ibv_xrcd *domain)
{
	free(domain);
	return 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct verbs_context *extended = verbs_object(sizeof(*extended));

	extended->sz = sizeof(*extended);
	extended->query_port = query_port;
	extended->open_xrcd = open_xrcd;
	extended->close_xrcd = close_xrcd;
	extended->create_qp_ex = verbs_create_qp;
	extended->create_srq_ex = verbs_create_srq;
	extended->context.device = device;
	extended->context.cmd_fd = extended->context.async_fd = -1;
	extended->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
	return &extended->context;
}

int ibv_close_device(struct ibv_context *context)
{
	free(verbs_get_ctx(context));
	return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	(void)context;
	*device_attr = (struct ibv_device_attr){
		.phys_port_cnt = 2,
		.max_qp_wr = 4096,
		.max_qp_rd_atom = 16,
		.max_qp_init_rd_atom = 12,
	};
	return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
	kernel_gid(gid, is_ib(context->device) && port_num == ACTIVE_PORT && !index ? LOCAL_GID
										    : "fe80::bad");
	return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	if (scripted_error("alloc_pd"))
		return NULL;

	struct ibv_pd *pd = verbs_object(sizeof(*pd));

	pd->context = context;
	return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	free(pd);
	return 0;
}
