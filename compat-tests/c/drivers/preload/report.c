/* What the model tells the harness and the cases. */
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "shim.h"

struct counts counts;

struct driver_counts driver_counts(void)
{
	return (struct driver_counts){ counts.sends, counts.refused_posts, counts.address_handles };
}

/* Each context comes from ibv_open_device, so whoever gets ours cannot avoid the model. */
void prove_in_effect(void)
{
	Dl_info first, ours;

	if (!dladdr(dlsym(RTLD_DEFAULT, "ibv_open_device"), &first) || !dladdr(&counts, &ours) ||
	    first.dli_fbase != ours.dli_fbase)
		broken_rule("libibverbs was loaded ahead of the model");
	dprintf(STDERR_FILENO, "driver model: in effect as %s\n", personality->name);
}

void broken_rule(const char *format, ...)
{
	char text[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	dprintf(STDERR_FILENO, "driver model: broken rule: %s\n", text);
	_exit(DRIVER_EXIT_BROKEN_RULE);
}
