# From the repository's root:
#   docker build -f deploy/docker/Dockerfile --target cpu-robot -t fal-robot .    (no torch: detectors only)
#   docker build -f deploy/docker/Dockerfile --target robot -t fal-robot .
#   docker build -f deploy/docker/Dockerfile --target cloud -t fal-cloud .
ARG DISTRO=jazzy

FROM ros:${DISTRO}-ros-base AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-venv "ros-${ROS_DISTRO}-vision-msgs" \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 846 --create-home --home-dir /var/lib/fal fal
# An index with CPU-only torch builds saves several GB in the robot and cloud targets.
ARG PIP_EXTRA_INDEX_URL
ENV PATH=/opt/fal/bin:$PATH PIP_NO_CACHE_DIR=1
COPY . /usr/src/fal
WORKDIR /var/lib/fal
VOLUME /var/lib/fal
ENTRYPOINT ["fal"]

FROM base AS cpu-robot
RUN /usr/src/fal/deploy/install cpu-robot "/opt/ros/${ROS_DISTRO}"
USER 846
CMD ["robot", "robot.yaml", "--ros-args", "--disable-external-lib-logs"]

FROM base AS robot
RUN /usr/src/fal/deploy/install robot "/opt/ros/${ROS_DISTRO}"
USER 846
CMD ["robot", "robot.yaml", "--ros-args", "--disable-external-lib-logs"]

FROM base AS cloud
RUN /usr/src/fal/deploy/install cloud "/opt/ros/${ROS_DISTRO}"
USER 846
EXPOSE 8460
CMD ["cloud", "--ros-args", "--disable-external-lib-logs"]
