/* Children, and ordinary use of descriptors, for the cases of the preload. */
#ifndef COMPAT_FAMILY_H
#define COMPAT_FAMILY_H

#include "tasks.h"
#include "unseen.h"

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

/*
 * Starts this case again in a new program, whose role() is then `role`. `variables` ends with NULL,
 * and each is "NAME=VALUE", or "NAME" to remove one.
 */
_Noreturn void exec_again(int role, const char *const *variables);
/* -1 in the program that the harness started. */
int role(void);

/* Skips the case unless this process may change its user. */
void need_root(void);
enum { NOBODY = 65534 };

/* A new epoll set with one member, whose data is its descriptor. */
int set_of(int fd, uint32_t events);
void add_member(int set, int fd, uint32_t events);

#endif
