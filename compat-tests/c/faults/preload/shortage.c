#include "shortage.h"

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/auxv.h>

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

/* The loader makes a thread's TLS and its table, which libc caches when the thread has ended. */
static void *_Atomic tls_blocks[64];
static pthread_t main_thread;

static void __attribute__((constructor)) note_main_thread(void)
{
	main_thread = pthread_self();
}

static bool is_loader(void *caller)
{
	struct dl_find_object file;

	return !_dl_find_object(caller, &file) &&
	       (unsigned long)file.dlfo_map_start == getauxval(AT_BASE);
}

static bool replace_tls_block(void *old, void *new)
{
	for (size_t i = 0; i < sizeof(tls_blocks) / sizeof(*tls_blocks); i++)
		if (tls_blocks[i] == old && atomic_compare_exchange_strong(&tls_blocks[i], &(void *){ old }, new))
			return true;
	return false;
}

static void *counted_unless_tls(void *block, bool may_be_tls, void *caller)
{
	return may_be_tls && is_loader(caller) && replace_tls_block(NULL, block) ? block : counted(block);
}

void *malloc(size_t size)
{
	void *caller = __builtin_return_address(0);

	return REFUSED() ? NULL : counted_unless_tls(__libc_malloc(size), main_thread && pthread_self() != main_thread, caller);
}

void *calloc(size_t count, size_t size)
{
	void *caller = __builtin_return_address(0);
	bool may_be_table = main_thread && size == 2 * sizeof(void *);

	return REFUSED() ? NULL : counted_unless_tls(__libc_calloc(count, size), may_be_table, caller);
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
	live_blocks -= block && !replace_tls_block(block, NULL);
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
