# $(call conda_install,DIRECTORY,PACKAGES) creates or updates an environment from conda-forge.
CONDA ?= $(or $(MAMBA_EXE),$(shell command -v micromamba || command -v mamba || command -v conda),$(CONDA_EXE))

define conda_install
@test -n "$(CONDA)" || { echo "$(1) comes from conda-forge, which needs micromamba, mamba or conda." \
	"Install one, or name it: make $(MAKECMDGOALS) CONDA=/path/to/micromamba" >&2; exit 2; }
"$(CONDA)" $(if $(wildcard $(1)/conda-meta),install,create) --yes --quiet \
	--prefix "$(abspath $(1))" --override-channels --channel conda-forge $(2)
endef
