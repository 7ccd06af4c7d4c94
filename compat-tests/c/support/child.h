/* Part of a case in a process of its own, where the library starts afresh. */
#ifndef COMPAT_CHILD_H
#define COMPAT_CHILD_H

#include <stdbool.h>

/* Says whether `body` returned, and did not fail, crash or hang. */
bool child_succeeds(void (*body)(void));

#endif
