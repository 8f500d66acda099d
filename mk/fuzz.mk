# tests/fuzz/fuzz_NAME.c is a libFuzzer target, and tests/fuzz/corpus/NAME/ holds its seeds.
#
#   make fuzz                  runs each target for FUZZ_SECONDS, built with clang and sanitizers
#   make fuzz FUZZ=NAME        runs one
#   make fuzz-replay           feeds each its seeds once, with this build's compiler and flags

FUZZ ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SECONDS ?= 600
FUZZ_BUILD ?= build-fuzz

$(BUILD)/fuzz/fuzz_%: $(BUILD)/obj/tests/fuzz/fuzz_%.o $(CORE)
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(CC) $(ALL_LDFLAGS) -fsanitize=fuzzer $(filter %.o,$^) $(CORE) $(CORE_LIBS) -o $@

$(BUILD)/fuzz/replay_%: $(BUILD)/obj/tests/fuzz/fuzz_%.o $(BUILD)/obj/tests/fuzz/replay.o $(CORE)
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(CC) $(ALL_LDFLAGS) $(filter %.o,$^) $(CORE) $(CORE_LIBS) -o $@

$(BUILD)/fuzz/fuzz_packets $(BUILD)/fuzz/replay_packets: $(call objects,tools/drivers/packets.c)

.PHONY: fuzz fuzz-programs fuzz-replay
fuzz-programs:
	@$(MAKE) --no-print-directory $(JOBS) BUILD=$(FUZZ_BUILD) CC=clang CUDA=0 \
	    CFLAGS='-O1 -g -Wno-unknown-warning-option' \
	    SANITIZE=fuzzer-no-link,address,undefined $(FUZZ:%=$(FUZZ_BUILD)/fuzz/fuzz_%)

# New inputs and crashes go to the build folder; the seeds are only read.
fuzz: fuzz-programs
	@set -e; for name in $(FUZZ); do \
	    mkdir -p $(FUZZ_BUILD)/corpus/$$name; \
	    $(FUZZ_BUILD)/fuzz/fuzz_$$name -max_total_time=$(FUZZ_SECONDS) -print_final_stats=1 \
	        -artifact_prefix=$(FUZZ_BUILD)/$$name- $(FUZZ_BUILD)/corpus/$$name \
	        tests/fuzz/corpus/$$name; \
	done

fuzz-replay: $(FUZZ:%=$(BUILD)/fuzz/replay_%)
	@set -e; for name in $(FUZZ); do $(BUILD)/fuzz/replay_$$name tests/fuzz/corpus/$$name/*; done
