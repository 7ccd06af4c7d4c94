/* This process's limits and figures. */
#ifndef COMPAT_PROCESS_H
#define COMPAT_PROCESS_H

#include <stdbool.h>
#include <sys/resource.h>

/* Skips the case if that many cannot be had. */
void allow_descriptors(rlim_t count);
/* A number from /proc/self/status, such as "VmPin:". */
long status_field(const char *name);
/* Whether the name of what `fd` stands for has `kind` in it, and how many such there are. */
bool descriptor_is(int fd, const char *kind);
int count_descriptors(const char *kind);

#endif
