/*
 * Reconfigures the machine, or skips the case where that is not allowed. A case that uses these
 * needs `wrecks_network` in its row, so that the harness tidies up.
 */
#ifndef COMPAT_MACHINE_H
#define COMPAT_MACHINE_H

/* A second Soft-RoCE device, its network interface and that interface's addresses. */
#define SPARE_DEVICE "rxe_spare"
#define SPARE_NETDEV "spare0"
#define SPARE_SERVER_ADDR "203.0.113.1"
#define SPARE_CLIENT_ADDR "203.0.113.2"

/* Runs a shell command, which must succeed. */
void machine_run(const char *command);

/* Adds the spare interface: a dummy link, or an active-backup bond of "leg0" and "leg1". */
void machine_add_spare_link(void);
void machine_add_spare_bond(void);
/* Adds the spare device to it. */
void machine_add_spare_device(void);

#endif
