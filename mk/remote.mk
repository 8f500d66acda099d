# The module for devices on other hosts. It is built where UCX and libsodium are, unless REMOTE=0.

REMOTE_PACKAGES := ucx libsodium
REMOTE ?= $(shell pkg-config --exists $(REMOTE_PACKAGES) 2>/dev/null && echo 1)

ifeq ($(REMOTE),1)
REMOTE_MODULE := $(BUILD)/aortc-remote.so
REMOTE_SOURCES := $(wildcard ucx/*.c)

all: $(REMOTE_MODULE)

$(call objects,$(REMOTE_SOURCES)): ALL_CPPFLAGS += $(call package_flags,--cflags,$(REMOTE_PACKAGES))

$(REMOTE_MODULE): $(call objects,$(REMOTE_SOURCES) $(wildcard base/*.c))
	@echo "  LINK  $@"
	@$(CC) -shared $(ALL_LDFLAGS) $^ $(call package_flags,--libs,$(REMOTE_PACKAGES)) -lucs -o $@
endif

# 200,000 frames through kills, hangs, partitions and packet loss, in network namespaces.
.PHONY: soak-remote
soak-remote: all $(BUILD)/tests/scenario/remote/test_remote_faults
	@AORTC_REMOTE_FRAMES=200000 $(BUILD)/tests/scenario/remote/test_remote_faults
