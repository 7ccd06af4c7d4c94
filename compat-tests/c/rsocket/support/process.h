/* This process's limits and figures. */
#ifndef COMPAT_PROCESS_H
#define COMPAT_PROCESS_H

#include <sys/resource.h>

/* Skips the case if that many cannot be had. */
void allow_descriptors(rlim_t count);
/* A number from /proc/self/status, such as "VmPin:". */
long status_field(const char *name);

#endif
