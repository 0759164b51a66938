# A round trip against a real Label Studio server, in an environment of its own. It needs chromium on PATH,
# and micromamba, mamba or conda.
LABEL_STUDIO_ENV ?= $(VENV)/label-studio-server

.PHONY: label-studio-test

# The NumPy that it pins has no build for a later Python.
$(LABEL_STUDIO_ENV)/ready: label_studio.mk | $(READY)
	$(call conda_install,$(LABEL_STUDIO_ENV),python=3.13 pip)
	$(LABEL_STUDIO_ENV)/bin/pip install label-studio==1.23.2
	touch $@

label-studio-test: setup $(LABEL_STUDIO_ENV)/ready
	FAL_LABEL_STUDIO=$(abspath $(LABEL_STUDIO_ENV))/bin/label-studio $(BIN)/pytest test/integration/label_studio/round_trip.py
