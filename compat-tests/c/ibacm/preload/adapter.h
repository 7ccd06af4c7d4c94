#ifndef COMPAT_ADAPTER_H
#define COMPAT_ADAPTER_H

/* If this file exists, the daemon removes it and stops itself, with an answer ready to send. */
#define STOP_BEFORE_ANSWER "/run/stop-before-answer"

#endif
