# Builds the selector for offmap's plugin, and for each of the layer's.

PREFIX ?= $(abspath ../../build/prefix)
CFLAGS ?= -O2

folder := $(DESTDIR)$(PREFIX)/lib/offmap
build = mkdir -p "$(folder)/$1" && \
	$(CC) -std=gnu11 -Wall -Wextra -Werror $(CPPFLAGS) $(CFLAGS) -D_GNU_SOURCE -DPLUGIN_NAME='"$2"' \
	-fPIC -shared -o "$(folder)/$1/libgomp-plugin-$2.so.1" selector.c $(LDFLAGS) -Wl,-z,defs -ldl

.PHONY: install
install:
	$(call build,auto,nvptx)
	$(call build,layer/auto,nvptx)
	$(call build,layer/auto,gcn)
