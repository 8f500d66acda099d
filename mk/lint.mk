# Format and static checks. FILES="a.c b.h" picks some.

FILES ?= $(shell find $(wildcard aravis base cli daemon examples include kernels lib shm tests tools ucx) \
    -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh')
TIDY_FILES = $(filter-out $(if $(CUDA_MODULE),,$(CUDA_HOST_SOURCES)) $(if $(REMOTE_MODULE),,ucx/%) \
    $(if $(GENICAM_MODULE),,aravis/% tests/aravis/%),$(filter %.c,$(FILES)))
# The steps that the analyzer may take from each function. Clang's own 225000 takes twice as long.
TIDY_STEPS ?= 50000

.PHONY: lint lint-format lint-tidy lint-shell lint-layers format
lint: lint-format lint-layers lint-tidy lint-shell

format:
	@clang-format -i $(FILES)

lint-format:
	@clang-format --dry-run --Werror $(FILES)

lint-tidy: $(BUILD)/gen/command_list.h
	@printf '%s\n' $(TIDY_FILES) | xargs -r -P "$$(nproc)" -I{} clang-tidy --quiet {} -- -std=c11 \
	    -fno-caret-diagnostics -Xclang -analyzer-config -Xclang max-nodes=$(TIDY_STEPS) \
	    $(ALL_CPPFLAGS) $(CUDA_CPPFLAGS) $(ARAVIS_CPPFLAGS)

lint-shell:
	@grep -rlIE '^#!.*(/| )(ba)?sh$$' .ci examples python scripts tests | xargs shellcheck -S warning

lint-layers: $(PROGRAMS) $(CUDA_MODULE)
	@python3 scripts/check_layers.py $(BUILD)
