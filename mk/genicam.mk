# The module for GenICam cameras. It is built where Aravis is, unless GENICAM=0.

GENICAM ?= $(shell pkg-config --atleast-version=0.8.26 aravis-0.8 2>/dev/null && echo 1)

ifeq ($(GENICAM),1)
GENICAM_MODULE := $(BUILD)/aortc-genicam.so
ARAVIS_CPPFLAGS := $(patsubst -I%,-isystem %,$(call package_flags,--cflags-only-I,aravis-0.8))
ARAVIS_LIBS := $(call package_flags,--libs,aravis-0.8)
FAKE_CAMERA := $(BUILD)/tests/aravis/fake_camera

all: $(GENICAM_MODULE)
test-programs: $(FAKE_CAMERA)

$(call objects,$(wildcard aravis/*.c tests/aravis/*.c)): ALL_CPPFLAGS += $(ARAVIS_CPPFLAGS)

$(GENICAM_MODULE): $(call objects,$(wildcard aravis/*.c base/*.c))
	@echo "  LINK  $@"
	@$(CC) -shared $(ALL_LDFLAGS) $^ $(ARAVIS_LIBS) -lm -o $@

$(FAKE_CAMERA): $(call objects,tests/aravis/fake_camera.c) $(CORE)
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(CC) $(ALL_LDFLAGS) $^ $(CORE_LIBS) $(ARAVIS_LIBS) -o $@
endif
