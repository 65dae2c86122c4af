# `make help` lists the targets. docs/install.md describes what they install.

PREFIX ?= /usr/local
CARGO ?= $(firstword $(shell command -v cargo) $(wildcard $(HOME)/.cargo/bin/cargo) cargo)
CARGO_TARGET_DIR ?= target
# The major version of the GCC that builds the demo. The default gcc's has offload packages.
GCC_VERSION ?= $(or $(shell gcc -dumpversion 2>/dev/null | grep -Eo '^(1[2-9]|[2-9][0-9])'),12)

version := $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)
release := $(CARGO_TARGET_DIR)/$(CARGO_BUILD_TARGET:%=%/)release
tree := build/prefix
sources := Makefile Cargo.toml Cargo.lock $(shell find src cli ffi include -type f)
hip_environment := $(if $(HIP),HIP_PATH="$${HIP_PATH:-/usr}")
hip_feature := $(if $(HIP),--features offmap-capi/hip)
# OLD_GLIBC=1 links against the oldest glibc that the packages run on. The stamp records that.
compiler = $(if $(OLD_GLIBC),$$(CC="$(CC)" ffi/package/sysroot "$(CURDIR)/build/glibc"),$(CC))
linker_option := $(if $(OLD_GLIBC),--config "target.'cfg(unix)'.linker='$$cc'")
relink := $(if $(OLD_GLIBC),$(if $(shell cat $(tree).stamp 2>/dev/null),,relink))
# A shell leaves the ~ in PREFIX=~/dir alone.
destination = $(DESTDIR)$(if $(filter ~ ~/%,$(firstword $(PREFIX))),$(HOME)$(PREFIX:~%=%),$(PREFIX))

test_packages := gcc-12 g++-12 gfortran-12 gcc-12-offload-nvptx gcc-12-offload-amdgcn \
	python3 pkg-config cmake openmpi-bin libopenmpi-dev patchelf \
	gcc-aarch64-linux-gnu libc6-dev-arm64-cross gcc-powerpc64le-linux-gnu libc6-dev-ppc64el-cross

.PHONY: build install uninstall demo test lint dist gpu-stage clean help relink
.DELETE_ON_ERROR:
.NOTPARALLEL:

build: $(tree).stamp ## Build an installed tree in build/prefix

# A stamp, so that `sudo make install` after `make` does not need cargo.
$(tree).stamp: $(sources) $(relink)
	@command -v $(CARGO) >/dev/null || { echo "offmap needs Rust 1.88 or later; install it with rustup" >&2; exit 1; }
	@command -v cc >/dev/null || .ci/need gcc libc6-dev
	cc="$(compiler)" && $(hip_environment) $(CARGO) build $(linker_option) --release -p offmap-cli -p offmap-nvptx -p offmap-capi $(hip_feature)
	@rm -rf $(tree) $@
	@install -D $(release)/offmap $(tree)/bin/offmap
	@CC="$(compiler)" ffi/nvptx/link $(release)/libgomp_plugin_nvptx.a $(tree)/lib/offmap/libgomp-plugin-nvptx.so.1
	@install -Dm644 include/offmap.h $(tree)/include/offmap.h
	@install -Dm644 $(release)/liboffmap_capi.so $(tree)/lib/liboffmap.so.$(version)
	@ln -s liboffmap.so.$(version) $(tree)/lib/liboffmap.so.0
	@ln -s liboffmap.so.0 $(tree)/lib/liboffmap.so
	@ffi/capi/seal-archive $(release)/liboffmap_capi.a $(tree)/lib/liboffmap.a
	@for part in layer selector; do \
		$(MAKE) -s -B -C ffi/$$part install CC="$(compiler)" PREFIX="$(CURDIR)/$(tree)" DESTDIR= \
			BUILD="$(CURDIR)/$(dir $(tree))$$part" || exit; done
	@mkdir -p $(tree)/lib/pkgconfig $(tree)/lib/cmake/offmap
	@for file in pkgconfig/offmap.pc cmake/offmap/offmap-config.cmake cmake/offmap/offmap-config-version.cmake; do \
		sed 's/@VERSION@/$(version)/' ffi/package/$${file##*/}.in >$(tree)/lib/$$file || exit; done
	@install -Dm644 -t $(tree)/share/doc/offmap LICENSE-MIT LICENSE-APACHE
	@find $(tree)/lib/offmap -type f -exec chmod -x {} +
	@chmod -R u=rwX,go=rX $(tree)
	@echo "$(if $(OLD_GLIBC),1)" >$@

# Files are replaced, never overwritten, so that running programs keep the ones they have mapped.
install: build ## Install under PREFIX (default /usr/local), itself under DESTDIR
	@umask 022 && mkdir -p "$(destination)" && \
		cp -R --no-dereference --remove-destination $(tree)/. "$(destination)/"
	@echo "Installed offmap $(version) in $(destination)"

uninstall: build ## Remove what install put under PREFIX
	@(cd $(tree) && find . ! -type d) | (cd "$(destination)" && xargs rm -f)
	@(cd $(tree) && find . -depth -type d -path '*offmap*') | \
		(cd "$(destination)" && xargs rmdir --ignore-fail-on-non-empty)

demo: build ## Run a program that never waits, on the GPU or else the host device
	@.ci/need gcc-$(GCC_VERSION) gcc-$(GCC_VERSION)-offload-nvptx
	@examples/demo/run gcc-$(GCC_VERSION) $(tree)/bin/offmap build/demo

test: build ## Run cargo's tests and every tests/*/run (or only SUITES="AREA...")
	@.ci/need $(test_packages)
	@status=0; \
	$(if $(SUITES),,$(CARGO) test --workspace --no-fail-fast || status=1;) \
	PATH="$(dir $(CARGO)):$$PATH" OFFMAP_PREFIX="$(CURDIR)/$(tree)" .ci/suites $(SUITES) && exit $$status

lint: ## Run rustfmt, clippy, mypy and the check that imports point one way
	@.ci/need mypy python3
	@.ci/imports
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	@.ci/mypy

dist: ## Make a tarball and a .deb in build/dist, for glibc 2.28 and later
	@$(MAKE) --no-print-directory build OLD_GLIBC=1
	@ffi/package/dist $(version) $(tree) build/dist

gpu-stage: build ## Build the GPU checks (or only CHECKS="NAME...") into build/gpu
	tests/gpu/stage $(CHECKS)

clean: ## Remove build/ and cargo's output
	rm -rf build
	$(CARGO) clean

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 11
