# Builds every suite into $(OUT). The harness runs this, and supplies:
#   OUT        the directory for the results
#   HEADERS    the directory that holds rdma/rdma_cma.h
#   LIBRDMACM  the file to link to; which one a program runs on is chosen when it starts

FLAGS := -std=gnu11 -O1 -g -Wall -Wextra -Werror -pthread -D_GNU_SOURCE -fPIC -Isupport $(HEADERS:%=-I%)
objects = $(patsubst %.c,$(OUT)/%.o,$(wildcard $(1)))

PROGRAMS := $(patsubst %.c,$(OUT)/%,$(filter-out support/%,$(wildcard */*.c)))
PRELOADS := $(patsubst %/,$(OUT)/%.so,$(sort $(dir $(wildcard */preload/*.c))))
ARCHIVES := $(addsuffix support.a,$(OUT)/ $(sort $(dir $(PROGRAMS))))
MODULES := $(patsubst %,$(OUT)/%.so,witness second_listen joint_start joint_disconnect event_thread withdrawn_event)

all: $(PROGRAMS) $(PRELOADS) $(MODULES) $(OUT)/echo $(OUT)/memcheck $(OUT)/memory_errors

.DELETE_ON_ERROR:
.SECONDARY:
.SECONDEXPANSION:

$(OUT)/%.o: %.c Makefile
	mkdir -p $(@D)
	$(CC) $(FLAGS) -MMD -MP -c -o $@ $<

$(ARCHIVES): $(OUT)/%.a: $$(call objects,$$*/*.c)
	mkdir -p $(@D)
	rm -f $@
	$(AR) rcs $@ $^

# A program is also linked to its suite's preload, so that it can call into it.
$(PROGRAMS): %: %.o $$(@D)/support.a $(OUT)/support.a $$(filter $$(@D)/preload.so,$(PRELOADS))
	$(CC) -pthread -o $@ -Wl,--no-as-needed,--allow-shlib-undefined,--start-group $^ \
		-Wl,--end-group $(LINK_MODE) $(LIBRDMACM) -libverbs

# Like the programs that people run under librspreload.so, these load no RDMA library of their own.
$(OUT)/preload/%: LINK_MODE := -Wl,--as-needed

# Without short_path and verbs_calls, whose wrappers suit only their own cases.
$(OUT)/memcheck: $(filter-out %/short_path.o %/verbs_calls.o,$(call objects,memcheck.c differential/*.c)) $(OUT)/support.a
$(OUT)/memory_errors: $(OUT)/memory_errors.o $(OUT)/support.a
$(OUT)/echo: $(OUT)/echo.o
$(OUT)/echo $(OUT)/memcheck $(OUT)/memory_errors:
	$(CC) -pthread -o $@ -Wl,--allow-shlib-undefined $^ $(LIBRDMACM) -libverbs

$(PRELOADS): $(OUT)/%.so: $$(call objects,$$*/*.c)
	$(CC) -shared -pthread -o $@ $^

$(MODULES): %.so: %.o
	$(CC) -shared -o $@ $<

-include $(wildcard $(OUT)/*.d $(OUT)/*/*.d $(OUT)/*/*/*.d)
