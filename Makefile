.PHONY: all bench demo test lint

all:
	cargo build --release

demo:
	scripts/install-deps.sh demo
	cargo build --release
	cargo run --quiet -p compat-tests --bin demo

bench:
	scripts/install-deps.sh bench
	cargo run --quiet -p compat-tests --bin bench -- $(ARGS)

test:
	scripts/install-deps.sh test
	cargo build --release
	cargo test --workspace --exclude compat-tests
	cargo test -p compat-tests
	cargo run --quiet -p compat-tests --bin bench -- --list >/dev/null

lint:
	scripts/install-deps.sh lint
	scripts/lint.sh
