/* Children, and ordinary use of descriptors, for the cases of the preload. */
#ifndef COMPAT_FAMILY_H
#define COMPAT_FAMILY_H

#include <dlfcn.h>

#include "tasks.h"

/* Runs the statements in a forked child, which then exits with 0. Gives the child's id. */
#define IN_CHILD(...)                    \
	({                               \
		pid_t child_ = fork();   \
		CHECK(child_ >= 0);      \
		if (!child_) {           \
			__VA_ARGS__;     \
			exit(0);         \
		}                        \
		child_;                  \
	})

/* Waits for the child to end, and gives its wait status. */
int reap(pid_t child);

/* Sends back what it reads, until the end of the stream. */
void echo(int fd);
/* Sends a long pattern, which must come back, and then the end of the stream, which must too. */
bool is_echoed(int fd);

/* A TCP socket of which the preload knows nothing, as in a program without it. */
int plain_socket(void);

/* libc's own function, as a program without the preload calls it. */
#define UNSEEN(name) ((__typeof__(name) *)dlsym(dlopen("libc.so.6", RTLD_NOW), #name))

/* A new epoll set with one member, whose data is its descriptor. */
int set_of(int fd, uint32_t events);
void add_member(int set, int fd, uint32_t events);

#endif
