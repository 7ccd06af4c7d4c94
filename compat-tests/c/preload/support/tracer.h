/* Stops the preload's thread in another process at an exact point, as SIGSTOP may by chance. */
#ifndef COMPAT_TRACER_H
#define COMPAT_TRACER_H

#include <sys/types.h>

/* Returns the thread, stopped anywhere. */
pid_t trace_preload(pid_t process);
/* Lets it run until an epoll_wait has timed out, and stops it before its next instruction. */
void run_until_idle(pid_t thread);
void release(pid_t thread);

#endif
