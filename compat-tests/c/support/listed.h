/* Runs the rdmacm command, and finds things in its JSON. */
#ifndef COMPAT_LISTED_H
#define COMPAT_LISTED_H

#include <stdbool.h>
#include <sys/types.h>

/* What it prints, on both streams. It must exit with `status`. */
const char *command_output(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The objects of "rdmacm ss -p PID --json". */
const char *listing_of(pid_t pid);
const char *summary_of(pid_t pid);

/* How many objects have this text, and the only one that has. */
int count_with(const char *listing, const char *text);
const char *object_with(const char *listing, const char *text);
/* The object whose end "local" or "peer" has this port, and that is no listener. */
const char *object_at(const char *listing, const char *end, int port);

long long number_in(const char *object, const char *key);
/* With NULL, the value must be null. */
bool has_text(const char *object, const char *key, const char *text);

#endif
