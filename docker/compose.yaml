# docker compose -f docker/compose.yaml run --rm onboard    flies PX4's SIH quadrotor
# docker compose -f docker/compose.yaml run --rm training   trains in Gazebo, into ./runs
#
# No port is published: the onboard image shares PX4's network, and they talk over its loopback.
name: lgflight

services:
  px4:
    image: px4io/px4-sitl:${PX4_VERSION:-latest}
    # The image's own entry point would send MAVLink to the host under Docker Desktop.
    entrypoint: [/opt/px4/bin/px4, -d]
    environment:
      PX4_SIM_MODEL: sihsim_quadx
      PX4_PARAM_COM_OBL_RC_ACT: 5
      PX4_PARAM_NAV_DLL_ACT: 0

  onboard:
    build: { context: .., dockerfile: docker/onboard.Dockerfile }
    network_mode: service:px4
    volumes: [onboard:/home/lgflight]
    command: eval navigate --backend px4 --connect udpin://127.0.0.1:14540 --episodes 3

  training:
    build:
      context: ..
      dockerfile: docker/training.Dockerfile
      args: { PX4_VERSION: "${PX4_VERSION:-latest}" }
    profiles: [training]
    init: true
    stop_grace_period: 1m  # time to save the run
    volumes: [../runs:/runs]
    command: train navigate --backend gazebo --from shipped --minutes 30 --out gazebo

volumes:
  onboard:
