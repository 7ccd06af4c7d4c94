/* A map without a lock, so that one connection's posts never wait for another's. */
#include <stdlib.h>

#include "shim.h"

enum { BUCKETS = 1021 };

/* An entry is reused, and never freed. */
static struct entry {
	const void *_Atomic object;
	void *record;
	struct entry *next;
} *_Atomic buckets[BUCKETS];

static struct entry *entry_of(const void *object)
{
	for (struct entry *entry = buckets[(uintptr_t)object % BUCKETS]; entry; entry = entry->next)
		if (entry->object == object)
			return entry;
	broken_rule("a verb was given an object that was destroyed, or not made through the model");
}

void remember(const void *object, void *record)
{
	struct entry *_Atomic *bucket = &buckets[(uintptr_t)object % BUCKETS], *entry;

	for (entry = *bucket; entry; entry = entry->next) {
		const void *none = NULL;

		if (atomic_compare_exchange_strong(&entry->object, &none, object)) {
			entry->record = record;
			return;
		}
	}
	if (!(entry = malloc(sizeof(*entry))))
		broken_rule("the model is out of memory");
	*entry = (struct entry){ object, record, *bucket };
	while (!atomic_compare_exchange_weak(bucket, &entry->next, entry))
		;
}

void *record_of(const void *object)
{
	return entry_of(object)->record;
}

void forget(const void *object)
{
	entry_of(object)->object = NULL;
}
