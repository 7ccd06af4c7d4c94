#ifndef COMPAT_UNSEEN_H
#define COMPAT_UNSEEN_H

#include <dlfcn.h>

/* libc's own function, as a program without the preload calls it. */
#define UNSEEN(name) ((__typeof__(name) *)dlsym(dlopen("libc.so.6", RTLD_NOW), #name))

#endif
