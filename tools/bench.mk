.PHONY: bench

# Each variable that is set becomes the option of the same name. `make bench ARGS=--help` lists them all.
bench: install ## Run benchmarks (SUITES=, WORKLOADS=, SERVERS=, SEEDS=, PEERS=, ARGS=)
	$(BIN)/python -m benchmarks $${SUITES:+--suites "$$SUITES"} $${WORKLOADS:+--workloads "$$WORKLOADS"} \
	  $${SERVERS:+--servers "$$SERVERS"} $${SEEDS:+--seeds "$$SEEDS"} $${PEERS:+--peers "$$PEERS"} $(ARGS)
