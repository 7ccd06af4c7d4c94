PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
CARGO_TARGET_DIR ?= target
export PREFIX LIBDIR DESTDIR

ARCHIVE = $(CARGO_TARGET_DIR)/release/static/librdmacm.a

.PHONY: all install uninstall deb bench demo test test-all miri lint

all $(ARCHIVE):
	cargo build --release
	scripts/static-archive.sh $(CARGO_TARGET_DIR)/release/librdmacm.a $(ARCHIVE)

# So that an install after a build runs no cargo, which root may not have.
$(ARCHIVE): Cargo.toml Cargo.lock build.rs abi/librdmacm.map $(shell find src crates cli preload -type f)

install: $(ARCHIVE)
	scripts/install.sh install $(CARGO_TARGET_DIR)/release

uninstall:
	scripts/install.sh uninstall

deb:
	scripts/install-deps.sh deb
	scripts/build-deb.sh $(CARGO_TARGET_DIR)/deb

demo:
	scripts/install-deps.sh demo
	cargo build --release
	cargo run --quiet -p compat-tests --bin demo

bench:
	scripts/install-deps.sh bench
	cargo run --quiet -p compat-tests --bin bench -- $(ARGS)

# Tests always unwind. With one set of options, they and the programs that they run share every crate.
TEST = cargo test --workspace --all-features --config 'profile.dev.panic="unwind"'

test: export COMPAT_QUICK = 1
test test-all:
	scripts/install-deps.sh test
	cargo build --release
	$(TEST) --exclude 'compat-*' -- --include-ignored $(if $(COMPAT_QUICK),--skip notices::)
	$(if $(COMPAT_QUICK),,scripts/break-locks.sh)
	$(TEST) --test compat
	$(CARGO_TARGET_DIR)/debug/bench --list >/dev/null

miri:
	cargo +nightly miri test -p rdmacm-os --test containers

lint:
	scripts/install-deps.sh lint
	scripts/lint.sh
