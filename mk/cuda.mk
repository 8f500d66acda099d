# The CUDA modules, which are loaded when a GPU is asked for: the daemon's, from kernels/cuda, and
# the tools', which adds the cuda/ folders under tools/.

NVCC ?= $(or $(shell command -v nvcc),$(wildcard /usr/local/cuda/bin/nvcc))
NVCC_RELEASE := $(if $(NVCC),$(shell $(NVCC) --version | sed -n 's/.*release \([0-9.]*\),.*/\1/p'))
NVCC_TOO_OLD := $(filter 9.% 10.% $(addprefix 11.,0 1 2 3 4 5 6 7),$(NVCC_RELEASE))
CUDA ?= $(if $(NVCC),$(if $(NVCC_TOO_OLD),0,1),0)
# Code for 8.0 also runs on 8.6 and 8.9. Blackwell's, 10.0 and 12.0, needs CUDA 12.8.
CUDA_ARCHS ?= 75 80 90 $(filter 100 120,$(subst sm_,,$(shell $(NVCC) --list-gpu-code)))
# Any other card compiles this PTX. That of 12.0 would not serve a card of 11.0.
CUDA_PTX = $(or $(filter 90,$(CUDA_ARCHS)),$(lastword $(CUDA_ARCHS)))

ifneq ($(NVCC_TOO_OLD),)
.PHONY: cuda-too-old
all: cuda-too-old
cuda-too-old:
	@echo "CUDA $(NVCC_RELEASE) is too old for aortc, which needs 11.8; it will use no GPU" >&2
endif

CUDA_SOURCES := $(wildcard kernels/cuda/*.cu tools/*/cuda/*.cu)
CUDA_HOST_SOURCES := $(wildcard kernels/cuda/*.c tools/*/cuda/*.c)

ifeq ($(CUDA)$(if $(CUDA_SOURCES)$(CUDA_HOST_SOURCES),1),11)
CUDA_ROOT := $(abspath $(dir $(realpath $(NVCC)))..)
CUDA_CPPFLAGS := $(if $(filter /usr,$(CUDA_ROOT)),,-isystem $(CUDA_ROOT)/include)
CUDA_MODULE := $(BUILD)/aortc-cuda.so
CUDA_TOOLS_MODULE := $(BUILD)/aortc-cuda-tools.so
NVCC_FLAGS := -O3 -std=c++17 -lineinfo -ftz=true -fmad=false -I. -Iinclude \
    $(foreach a,$(CUDA_ARCHS),-gencode arch=compute_$(a),code=sm_$(a)) \
    -gencode arch=compute_$(CUDA_PTX),code=compute_$(CUDA_PTX) \
    -Xcompiler -fPIC,-fvisibility=hidden,-Wall,-Wextra \
    $(if $(WERROR),-Werror all-warnings -Xcompiler -Werror) $(NVCCFLAGS)

all: $(CUDA_MODULE) $(CUDA_TOOLS_MODULE)

$(call objects,$(CUDA_HOST_SOURCES)): ALL_CPPFLAGS += $(CUDA_CPPFLAGS)

$(BUILD)/obj/%.o: %.cu
	@mkdir -p $(@D)
	@echo "  NVCC  $<"
	@$(NVCC) $(NVCC_FLAGS) -MMD -MP -c $< -o $@

CUDA_OBJECTS := $(call objects,$(CUDA_SOURCES) $(CUDA_HOST_SOURCES) $(wildcard base/*.c kernels/*.c))
$(CUDA_MODULE): $(filter-out $(BUILD)/obj/tools/%,$(CUDA_OBJECTS))
$(CUDA_TOOLS_MODULE): $(CUDA_OBJECTS)
$(CUDA_TOOLS_MODULE): CUDA_TOOL_LIBS := -lcusolver
$(CUDA_MODULE) $(CUDA_TOOLS_MODULE):
	@echo "  LINK  $@"
	@$(CXX) -shared $(ALL_LDFLAGS) $^ -L$(CUDA_ROOT)/lib64 -Wl,-rpath,$(CUDA_ROOT)/lib64 \
	    $(CUDA_TOOL_LIBS) -lcublas -lcudart -ldl -lm -o $@
endif
