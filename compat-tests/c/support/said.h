/* Reads what the library writes to its log. */
#ifndef COMPAT_SAID_H
#define COMPAT_SAID_H

#include <stdbool.h>

#include "cm.h"

/* Sets RDMACM_LOG, and RDMACM_LOG_FILE to a file of ours. Call it before the library. */
void said_start(const char *level);

/* Everything since the last call. Each line must start with "rdmacm" and be printable. */
const char *said_text(void);
/* Likewise, for a file that the case has opened. */
const char *said_in(int file);

/* Exactly one line was written since the last call, and it has these parts in this order. */
#define SAID(...) CHECK_LINE(said_text(), __VA_ARGS__)
#define CHECK_LINE(text, ...) said_check(__FILE__, __LINE__, true, text, __VA_ARGS__, (char *)NULL)
/* The text, of however many lines, has these parts in this order. */
#define CHECK_TEXT(text, ...) said_check(__FILE__, __LINE__, false, text, __VA_ARGS__, (char *)NULL)
void said_check(const char *file, int line, bool is_one_line, const char *text, ...);

/* As sprintf. Each result stays valid for the next 7 calls. */
const char *formatted(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
