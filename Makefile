PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
CARGO_TARGET_DIR ?= target
ARCH ?= $(shell uname -m)
# Debian's names do too.
override ARCH := $(subst arm64,aarch64,$(subst amd64,x86_64,$(ARCH)))
export PREFIX LIBDIR DESTDIR

ARCHIVE = $(CARGO_TARGET_DIR)/release/static/librdmacm.a

.PHONY: all install uninstall dist deb rpm bench demo test test-all test-native test-locks test-arm64 test-architectures miri lint

# The preload is for these architectures only.
PACKAGES = $(if $(filter x86_64 aarch64,$(shell uname -m)),,-p librdmacm-rs -p rdmacm-audit -p rdmacm-cli)

all $(ARCHIVE):
	cargo build --release $(PACKAGES)
	scripts/static-archive.sh $(CARGO_TARGET_DIR)/release/librdmacm.a $(ARCHIVE)

# So that an install after a build runs no cargo, which root may not have.
$(ARCHIVE): Cargo.toml Cargo.lock build.rs abi/librdmacm.map $(shell find src crates audit cli preload -type f)

install: $(ARCHIVE)
	scripts/install.sh install $(CARGO_TARGET_DIR)/release

uninstall:
	scripts/install.sh uninstall

deb:
	scripts/install-deps.sh deb
	scripts/build-deb.sh $(CARGO_TARGET_DIR)/deb

dist:
	scripts/install-deps.sh dist $(ARCH)
	scripts/build-dist.sh $(ARCH) $(CARGO_TARGET_DIR)/dist

rpm:
	scripts/install-deps.sh rpm
	scripts/build-rpm.sh $(CARGO_TARGET_DIR)/rpm

demo:
	scripts/install-deps.sh demo
	cargo build --release
	cargo run --quiet -p compat-tests --bin demo

bench:
	scripts/install-deps.sh bench
	cargo run --quiet -p compat-tests --bin bench -- $(ARGS)

# Tests always unwind. With one set of options, they and the programs that they run share every crate.
TEST = cargo test --workspace --all-features --config 'profile.dev.panic="unwind"'

test: export COMPAT_QUICK ?= 1
test:
	scripts/install-deps.sh test
	cargo build --release
	$(TEST) --exclude 'compat-*' -- --include-ignored --skip notices::
	$(TEST) --test compat

# Each part is a target, so that "make -k" goes on after a failure.
test-all: test-native test-locks test-arm64 test-architectures

test-native:
	scripts/install-deps.sh test-all
	cargo build --release
	$(TEST) --exclude 'compat-*' -- --include-ignored
	$(TEST) --test compat

test-locks:
	scripts/break-locks.sh

test-arm64:
	scripts/install-deps.sh test-all aarch64
	COMPAT_ARCH=aarch64 $(TEST) --test gates --test compat

test-architectures:
	scripts/check-architectures.sh

miri:
	cargo +nightly miri test -p rdmacm-os --test containers

lint:
	scripts/install-deps.sh lint
	scripts/lint.sh
