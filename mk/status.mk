# The reference of the status comes from the table of its fields. A test fails when it is stale.

docs/status-fields.md: $(BUILD)/aortc FORCE
	@$(BUILD)/aortc status --fields >$@.new && mv $@.new $@

# One test has lib/status/ compiled again, with the rows of tests/status/ at the end of the table.

MORE_FIELDS := $(BUILD)/tests/status
MORE_FIELDS_OBJECTS := $(patsubst %.c,$(MORE_FIELDS)/%.o,\
    $(wildcard lib/status/*.c) tests/unit/test_status_row.c)

$(MORE_FIELDS)/lib/status/fields.def: lib/status/fields.def tests/status/more_fields.def
	@mkdir -p $(@D)
	@sed '/^#undef LOOP_FIELD/i #include "tests/status/more_fields.def"' $< >$@

$(MORE_FIELDS_OBJECTS): $(MORE_FIELDS)/%.o: %.c $(MORE_FIELDS)/lib/status/fields.def
	@mkdir -p $(@D)
	@echo "  CC    $< with more fields"
	@$(CC) -I$(MORE_FIELDS) -DMORE_FIELDS $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MMD -MP -c $< -o $@

-include $(MORE_FIELDS_OBJECTS:.o=.d)

$(BUILD)/tests/unit/test_status_row: $(MORE_FIELDS_OBJECTS) $(BUILD)/libtestsupport.a $(CORE)
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(CC) $(ALL_LDFLAGS) $^ $(CORE_LIBS) $(TEST_LIBS) -o $@
