/* Epoll sets whose members carry their own descriptor as data. */
#ifndef COMPAT_SETS_H
#define COMPAT_SETS_H

#include <sys/eventfd.h>

#include "tasks.h"

int new_set(void);
/* A new set with one member. */
int set_of(int fd, uint32_t events);
/* Returns what epoll_ctl does. */
int control(int set, int operation, int fd, uint32_t events);
/* Waits for the set to report `fd` and nothing else, and returns its events. */
uint32_t next_events(int set, int fd);
bool stays_quiet(int set);

#endif
