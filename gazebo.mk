# Gazebo and fal, in a separate environment from conda-forge.

GAZEBO_ENV ?= .gazebo
GAZEBO_READY := $(GAZEBO_ENV)/ready

# Gazebo's bindings determine the Python version. Its plugins fail to load with an older sqlite.
# mesalib renders where there is no GPU.
GAZEBO_PACKAGES := python=3.11 pip 'pytorch=*=cpu*' 'torchvision=*=cpu*' \
	gz-sim=10 gz-transport-python=15 mesalib 'sqlite>=3.50'

# Activates the environment manually, since the three installers' `run` forward output and Ctrl-C differently.
IN_GAZEBO_ENV = CONDA_PREFIX="$$(cd "$(GAZEBO_ENV)" && pwd)" bash -c 'PATH="$$CONDA_PREFIX/bin:$$PATH"; \
	for script in "$$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do source "$$script"; done; exec "$$@"' --

.PHONY: gazebo gazebo-acceptance gazebo-record gazebo-setup gazebo-test

gazebo: gazebo-setup
	@$(IN_GAZEBO_ENV) fal demo --world gazebo $(ARGS)

gazebo-record: gazebo-setup
	@$(IN_GAZEBO_ENV) fal record $(or $(ARGS),fal-recording)

gazebo-test: gazebo-setup
	@FAL_TEST_GAZEBO=1 $(IN_GAZEBO_ENV) pytest test/system/gazebo $(ARGS)

gazebo-acceptance: gazebo-setup
	@FAL_TEST_GAZEBO=1 $(IN_GAZEBO_ENV) pytest test/acceptance/test_gazebo_demo.py $(ARGS)

gazebo-setup: $(GAZEBO_READY)

$(GAZEBO_ENV)/created:
	$(call conda_install,$(GAZEBO_ENV),$(GAZEBO_PACKAGES))
	echo '*' > $(GAZEBO_ENV)/.gitignore
	touch $@

$(GAZEBO_READY): $(GAZEBO_ENV)/created pyproject.toml cmake/ros_wheels.cmake src/fal_msgs/CMakeLists.txt \
		$(wildcard src/fal_msgs/msg/*)
	$(GAZEBO_ENV)/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@
