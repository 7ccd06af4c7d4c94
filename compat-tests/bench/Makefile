# Builds the benchmark's programs into $(OUT). The variables are those of ../c/Makefile.

SUPPORT := $(addprefix ../c/support/,address.c case.c cm.c)
FLAGS := -std=gnu11 -O2 -g -Wall -Wextra -Werror -pthread -D_GNU_SOURCE -I../c/support -I$(HEADERS)
PROGRAMS := $(addprefix $(OUT)/,calls pace stall workload)

all: $(PROGRAMS)

$(OUT)/calls: calls.c measure.c $(SUPPORT)
$(OUT)/pace: pace.c measure.c
$(OUT)/stall: stall.c measure.c peer.c sockets.c $(SUPPORT)
$(OUT)/workload: $(wildcard *_cases.c) measure.c peer.c sockets.c workers.c $(SUPPORT)

$(PROGRAMS): Makefile $(wildcard *.h ../c/support/*.h)
	mkdir -p $(@D)
	$(CC) $(FLAGS) -o $@ $(filter %.c,$^) -Wl,--allow-shlib-undefined $(LIBRDMACM) -libverbs
