/* What the process holds, to show that a fault leaks nothing. */
#ifndef COMPAT_USAGE_H
#define COMPAT_USAGE_H

struct usage {
	long descriptors, heap_blocks;
	/* Ids that are bound to a device, QPs, CQs, SRQs, PDs and memory regions. */
	long kernel_objects;
};

struct usage usage_now(void);
/* Quicker, because it leaves out the kernel's objects. */
struct usage usage_of_process(void);

#define CHECK_USAGE(before) usage_check(__FILE__, __LINE__, before)
void usage_check(const char *file, int line, struct usage before);

/* A limit for usage_await. On a slow machine it may be too lenient, but never too strict. */
struct usage usage_at_rest(void);
/* Waits for sockets that close in the background, until the process holds no more than this. */
void usage_await(struct usage limit);

/* Makes, uses and closes one connection. After it, the library holds all that it ever keeps. */
void connect_once(void);

/* Runs `round` once to warm up and then `count` times, which must leave usage as it was. */
void repeat_without_leaks(void (*round)(int), int count);

#endif
