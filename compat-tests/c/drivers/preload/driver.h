/* What a case can ask of the modelled driver. docs/drivers.md has the rules and their sources. */
#ifndef COMPAT_DRIVER_H
#define COMPAT_DRIVER_H

/* The exit status of a process that broke a rule which an adapter would not report. */
enum { DRIVER_EXIT_BROKEN_RULE = 70 };

/* What this process has done through the model. */
struct driver_counts {
	long sends, refused_posts, address_handles;
};

struct driver_counts driver_counts(void);

/* Takes the device from this process, as the kernel does when a driver disassociates its users. */
void driver_disassociate(void);

#endif
