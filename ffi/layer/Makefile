# Builds the layer, once for each plugin name, and the drop-in. Both use the liboffmap under PREFIX.

PREFIX ?= $(abspath ../../build/prefix)
BUILD ?= ../../build/layer
CFLAGS ?= -O2
OBJCOPY ?= objcopy

compile = $(CC) -std=gnu11 -Wall -Wextra -Werror $(CPPFLAGS) $(CFLAGS) -D_GNU_SOURCE -I"$(PREFIX)/include" -fPIC -pthread
shared_objects := $(patsubst %.c,$(BUILD)/%.o,$(filter-out layer.c drop_in.c,$(wildcard *.c)))
plugins := $(BUILD)/libgomp-plugin-nvptx.so.1 $(BUILD)/libgomp-plugin-gcn.so.1
drop_in := $(BUILD)/liboffmap-drop-in.a

# The drop-in is linked every time, since liboffmap.a may have changed.
.PHONY: all install $(drop_in)
.DELETE_ON_ERROR:
all: $(plugins) $(drop_in)

$(shared_objects) $(BUILD)/drop_in.o: $(BUILD)/%.o: %.c $(wildcard *.h) Makefile ../../include/offmap.h
	@mkdir -p $(BUILD)
	$(compile) -c -o $@ $<

$(BUILD)/libgomp-plugin-%.so.1: layer.c $(shared_objects) exports.map
	$(compile) -DPLUGIN_NAME='"$*"' -shared -o $@ layer.c $(shared_objects) $(LDFLAGS) \
		-Wl,--version-script=exports.map,-z,defs,-rpath,'$$ORIGIN/../..' -L"$(PREFIX)/lib" -loffmap -ldl

# The drop-in holds its own copy of liboffmap, because libgomp says nothing of a plugin whose
# libraries the loader cannot find. Only the entry points stay global, so no name can clash with one
# of GCC's. Like glibc's libmcheck.a it is an object file, which the linker always takes whole.
$(drop_in): $(BUILD)/drop_in.o $(shared_objects)
	$(LD) -r -o $@ $^ "$(PREFIX)/lib/liboffmap.a"
	$(OBJCOPY) --wildcard --keep-global-symbol='GOMP_OFFLOAD_*' $@

install: all
	install -Dm644 -t "$(DESTDIR)$(PREFIX)/lib/offmap/layer" $(plugins)
	install -Dm644 -t "$(DESTDIR)$(PREFIX)/lib" $(drop_in)
	install -Dm644 -t "$(DESTDIR)$(PREFIX)/include" offmap-drop-in.h
