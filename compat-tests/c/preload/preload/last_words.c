#include "last_words.h"

#include <stdlib.h>

void (*last_words)(const char *stage);

static void reach(const char *stage)
{
	if (last_words)
		last_words(stage);
}

static void in_atexit(void)
{
	reach("handler ");
}

static void in_on_exit(int status, void *unused)
{
	(void)status, (void)unused;
	reach("last ");
}

static void __attribute__((constructor)) load(void)
{
	if (on_exit(in_on_exit, NULL) || atexit(in_atexit))
		abort();
}

static void __attribute__((destructor)) unload(void)
{
	reach("destructor ");
}
