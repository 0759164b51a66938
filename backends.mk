# The tests on real PostgreSQL, SeaweedFS (for S3) and Ray. They need micromamba, mamba or conda, and iproute2.
BACKENDS_ENV ?= $(VENV)/backends

# Ray listens on every address, so the backends run in a network namespace that has only loopback.
WITH_BACKENDS = FAL_TEST_BACKENDS=$(abspath $(BACKENDS_ENV))/bin unshare --map-root-user --net \
	sh -c 'ip link set lo up && exec "$$@"' -

.PHONY: engines-bench engines-setup engines-test

engines-setup: setup $(BACKENDS_ENV)/ready

$(BACKENDS_ENV)/ready: backends.mk deploy/requirements/engines.txt | $(READY)
	$(call conda_install,$(BACKENDS_ENV),postgresql=18 seaweedfs=4.18)
	$(BIN)/pip install --quiet --requirement deploy/requirements/engines.txt
	touch $@

engines-test: engines-setup
	$(WITH_BACKENDS) $(BIN)/pytest -m backends $(ARGS)

engines-bench: engines-setup
	PYTHONPATH=test $(WITH_BACKENDS) $(BIN)/python bench/backup.py $(ARGS)
