#include "shortage.h"

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdlib.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);

static atomic_long live_blocks;
static atomic_int requests_left;
static atomic_bool active, is_lasting;
static struct dl_find_object library;

long shortage_live_blocks(void)
{
	return live_blocks;
}

void shortage_begin(int granted, bool lasting)
{
	if (_dl_find_object(dlsym(RTLD_DEFAULT, "rdma_create_id"), &library))
		abort();
	requests_left = granted;
	is_lasting = lasting;
	active = true;
}

bool shortage_end(void)
{
	active = false;
	return requests_left < 0;
}

/* Others' requests are granted: what libibverbs does without memory is not under test. */
static bool refuses(const char *caller)
{
	if (!active || caller < (char *)library.dlfo_map_start ||
	    caller >= (char *)library.dlfo_map_end)
		return false;

	int left = requests_left--;

	if (left > 0 || (left < 0 && !is_lasting))
		return false;
	errno = ENOMEM;
	return true;
}

#define REFUSED() refuses(__builtin_return_address(0))

static void *counted(void *block)
{
	live_blocks += block != NULL;
	return block;
}

void *malloc(size_t size)
{
	return REFUSED() ? NULL : counted(__libc_malloc(size));
}

void *calloc(size_t count, size_t size)
{
	return REFUSED() ? NULL : counted(__libc_calloc(count, size));
}

void *realloc(void *block, size_t size)
{
	if (REFUSED())
		return NULL;
	live_blocks -= block && !size;
	return block ? __libc_realloc(block, size) : counted(__libc_malloc(size));
}

int posix_memalign(void **block, size_t alignment, size_t size)
{
	*block = REFUSED() ? NULL : counted(__libc_memalign(alignment, size));
	return *block ? 0 : ENOMEM;
}

void free(void *block)
{
	live_blocks -= block != NULL;
	__libc_free(block);
}

#define PINNING_VERB(type, name, parameters, ...)                      \
	struct type *name parameters                                   \
	{                                                              \
		static typeof(name) *_Atomic real;                     \
                                                                       \
		if (!real)                                             \
			real = dlvsym(RTLD_NEXT, #name, "IBVERBS_1.1"); \
		return REFUSED() ? NULL : real(__VA_ARGS__);           \
	}

#undef ibv_reg_mr

PINNING_VERB(ibv_context, ibv_open_device, (struct ibv_device *device), device)
PINNING_VERB(ibv_pd, ibv_alloc_pd, (struct ibv_context *context), context)
PINNING_VERB(ibv_mr, ibv_reg_mr, (struct ibv_pd *pd, void *start, size_t length, int access), pd,
	     start, length, access)
PINNING_VERB(ibv_qp, ibv_create_qp, (struct ibv_pd *pd, struct ibv_qp_init_attr *attr), pd, attr)
PINNING_VERB(ibv_srq, ibv_create_srq, (struct ibv_pd *pd, struct ibv_srq_init_attr *attr), pd, attr)
PINNING_VERB(ibv_cq, ibv_create_cq,
	     (struct ibv_context *context, int entries, void *cookie,
	      struct ibv_comp_channel *channel, int vector),
	     context, entries, cookie, channel, vector)
