/* A library that has work to do when the process exits, as loggers and databases do. */
#ifndef COMPAT_LAST_WORDS_H
#define COMPAT_LAST_WORDS_H

/*
 * If set, it is called with "destructor " from the library's destructor, and then with "handler "
 * and "last " from the atexit and on_exit handlers that its constructor registered.
 */
extern void (*last_words)(const char *stage);

#endif
