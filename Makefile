.PHONY: all demo test lint

all:
	cargo build --release

demo:
	scripts/install-deps.sh demo
	cargo build --release
	cargo run --quiet -p compat-tests --bin demo

test:
	scripts/install-deps.sh test
	cargo build --release
	cargo test --workspace --exclude compat-tests
	cargo test -p compat-tests

lint:
	scripts/install-deps.sh lint
	scripts/lint.sh
