# docker compose -f docker/compose.yaml run --rm sim
name: polydex

x-polydex: &polydex
  image: polydex
  build: {context: .., dockerfile: docker/Dockerfile}
  init: true
  stop_signal: SIGINT
  shm_size: 512mb   # frames travel between the nodes in shared memory
  environment: [DISPLAY]

services:
  # Gazebo and RViz on the host's X display. It shares the host's loopback, where the console is.
  sim:
    <<: *polydex
    network_mode: host
    volumes: ["/tmp/.X11-unix:/tmp/.X11-unix:ro"]

  # Beside a real cell: the host's network, its USB cameras, and your cell file at /cell.
  # It starts disarmed: docker compose -f docker/compose.yaml exec real /ros_entrypoint.sh ./run polydex arm
  real:
    <<: *polydex
    profiles: [real]
    network_mode: host
    ulimits: {rtprio: 99}
    device_cgroup_rules: ["c 81:* rw", "c 189:* rw"]   # video and USB, also once plugged in again
    volumes:
      - /dev:/dev
      - /tmp/.X11-unix:/tmp/.X11-unix:ro
      - ${POLYDEX_CELL_DIR:-.}:/cell
      - recordings:/root/.local/share/polydex
    command: [ros2, launch, polydex, real.launch.py, "cell:=/cell/${POLYDEX_CELL_FILE:-my-cell.yaml}"]

volumes:
  recordings:
