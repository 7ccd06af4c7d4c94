/* Counts the process's heap blocks, and makes the library's requests for memory fail. */
#ifndef COMPAT_SHORTAGE_H
#define COMPAT_SHORTAGE_H

#include <stdbool.h>

long shortage_live_blocks(void);

/*
 * The library's next `granted` requests succeed: its own allocations, and the verbs that pin
 * memory on an adapter. The one after fails with ENOMEM, and if `lasting`, so do all later ones.
 */
void shortage_begin(int granted, bool lasting);
/* Says whether any request failed. */
bool shortage_end(void);

#endif
